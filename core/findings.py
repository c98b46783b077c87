"""What a posterior says about its own limits, in a form that can be read without torch."""

from dataclasses import dataclass
from enum import StrEnum

LIKELY = 0.5
"""A finding or an edge with a higher probability is always shown."""


class Kind(StrEnum):
    """Of a finding, in the order in which they are shown."""

    HIDDEN_CAUSE = "hidden cause"
    FEEDBACK_LOOP = "feedback loop"
    LEAKY_CLAMP = "leaky clamp"
    OFF_TARGET = "off-target effect"
    BENT_EDGE = "bent edge"
    NOISY_READING = "noisy reading"
    PLATE_OFFSETS = "plate offsets"
    PLATE_GAIN = "plate gain"
    DRIFT = "drift"
    HEAVY_TAILS = "heavy tails"
    ROW_LEFT_OUT = "row left out"
    COLUMN_LEFT_OUT = "column left out"
    ZERO_FOR_LEFT_ALONE = "zero for left alone"


@dataclass(frozen=True)
class Verdict:
    """Whether the data pins one variable down."""

    name: str
    identified: bool
    scale_known: bool
    """False where the variable is recovered up to sign and scale at best."""
    reason: str
    clamped_rows: int
    readout_error: float | None
    """Root mean square gap between the set value and the one read back, in the variable's units."""


@dataclass(frozen=True)
class Check:
    """One test of the model's assumptions; `message` says in plain words what was found."""

    name: str
    passed: bool
    message: str
    is_finding: bool = False
    """It failed for a flaw that the model allows for, and that the findings describe."""

    @property
    def is_alarm(self) -> bool:
        """It failed for something that the model does not allow for."""
        return not (self.passed or self.is_finding)


@dataclass(frozen=True)
class Finding:
    """Something besides edges that the model found: a row of `findings.csv`."""

    kind: str
    subject: str
    probability: float
    detail: str
