"""The search over designs."""

from biols.acquisition.search.greedy import QUICK, THOROUGH

__all__ = ["QUICK", "THOROUGH"]
