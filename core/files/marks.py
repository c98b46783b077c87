"""What labs write in a cell that has no number, and the NaN, -inf or +inf that stands for it in `Dataset.x`."""

import math
import re
from functools import lru_cache

from biols.dataset import MISSING, name_key

_LIMIT = (
    r"(?:the )?(?:[lu]{0,2}o[dq]|[ilm]?dl|[lm]?rl|ql|min|max|(?:\w+ )?(?:limit|range)(?: of \w+)?)\.?(?: ?\(.{1,20}\))?"
)
_AMOUNT = r"[-+\N{MINUS SIGN}]?[.,]?\d[\d., ']*(?:e[-+]?\d+)?\D{0,12}"
_BELOW = re.compile(
    rf"(?:<=?|≤|below ) ?(?:{_LIMIT}|{_AMOUNT})|bl{{0,2}}o?[dq]|b[dq]l|l?lo[dq]|n[./]? ?d\.?|not detected"
    r"|undetect(?:ed|able)|under(?:flow)?|undrflw|oor ?<|-inf(?:inity)?"
)
_ABOVE = re.compile(
    rf"(?:>=?|≥|above ) ?(?:{_LIMIT}|{_AMOUNT})|alo?q|aql|a?uloq|over(?:flow|load)?|ovrflw|saturated|oor ?>"
    r"|\+?inf(?:inity)?"
)
_NOT_MEASURED = (*MISSING, "#n/a", "<na>", "n.a.", "missing", "not measured")


@lru_cache(maxsize=4096)
def gap_marked_by(cell: str) -> float | None:
    """NaN for a missing cell, -inf below a detection limit, +inf above one, and None for any other text."""
    key = name_key(cell)
    if key in _NOT_MEASURED:
        return math.nan
    return -math.inf if _BELOW.fullmatch(key) else math.inf if _ABOVE.fullmatch(key) else None
