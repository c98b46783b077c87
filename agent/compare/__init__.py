"""`biols compare`: acquisitions side by side, on the same worlds."""

from biols.agent.compare.arms import Arm
from biols.agent.compare.running import compare

__all__ = ["Arm", "compare"]
