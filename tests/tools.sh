# shellcheck shell=bash
# Sourced from the repository's root. Installs the tests' Python tools, and exports their paths.

export TEST_TOOLS="${TEST_TOOLS:-$PWD/target/test-tools}"
export PYTHON="$TEST_TOOLS/venv/bin/python"
export PYTHONDONTWRITEBYTECODE=1 JAX_PLATFORMS=cpu

if ! cmp -s tests/requirements.txt "$TEST_TOOLS/requirements.txt"; then
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "The tests compare with JAX, and need Python 3.11 or later as python3." >&2
    exit 1
  fi
  python3 -m venv "$TEST_TOOLS/venv"
  "$PYTHON" -m pip install --quiet --disable-pip-version-check -r tests/requirements.txt
  cp tests/requirements.txt "$TEST_TOOLS/requirements.txt"
fi
