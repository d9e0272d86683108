"""Code shared by the Python test suites and benchmarks.

A directory whose scripts run without pytest has a symbolic link to this package, so that they can
import it with nothing installed.
"""
