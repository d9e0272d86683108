"""Limits an activity of the hook to a share of the script's time."""

from __future__ import annotations

from time import monotonic_ns


class TimeBudget:
    """A token bucket that gains `share` of the elapsed time, up to `capacity_ns`."""

    def __init__(self, share: float, capacity_ns: int) -> None:
        self.share = share
        self.capacity_ns = capacity_ns
        self.balance_ns = float(capacity_ns)
        self.update_ns = monotonic_ns()

    def get_balance_ns(self) -> float:
        gain_ns = (monotonic_ns() - self.update_ns) * self.share
        return min(self.balance_ns + gain_ns, self.capacity_ns)

    def spend(self, cost_ns: float) -> None:
        self.balance_ns = self.get_balance_ns() - cost_ns
        self.update_ns = monotonic_ns()
