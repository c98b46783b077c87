"""Readout cells without a number: NaN where missing, -inf below a detection limit, and +inf above one."""

from biols.inference.gaps.completion import Completed, complete, completed
from biols.inference.gaps.filling import fill

__all__ = ["Completed", "complete", "completed", "fill"]
