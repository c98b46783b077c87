"""The checks: whether the system is an ideal one. They only report.

A check fails for a flaw that the model found and allows for, or else for something that is left over.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from torch import Tensor

from biols.errors import listed
from biols.findings import Check, Finding, Kind

LOOSE_CLAMP, UNSTABLE_EFFECTS, UNSTABLE_NOISE = 0.25, 1.4, 8.0
SURE = 0.9
CURVE_MISSED = Check(
    "linear readout",
    False,
    "The readout is curved, but is read as linear. The edges' doubt includes that error. With posterior.readout = "
    '"auto", the curve is learned.',
)


class Symptoms(NamedTuple):
    """`(d,)`: what is left once the flaws are fitted."""

    names: Sequence[str]
    slip: Tensor
    """A set variable's scatter, over its natural noise."""
    effects: Tensor
    noise: Tensor
    """How many times more than chance allows the experiments disagree on the variable's causes, and on its noise."""


def all_identified(names: Sequence[str], visible: Tensor) -> Check:
    missing = list(compress(names, (~visible).tolist()))
    problem = (
        f"Not identified yet: {listed(missing, 8)}. Their edges stay near the prior, no other edge can be certain, "
        "and as hidden causes they may make other checks fail."
    )
    return Check("all identified", not missing, problem if missing else "Every variable is identified.")


def chains_agree(error: float, tolerance: float) -> Check:
    if error <= 2 * tolerance:
        return Check("chains agree", True, f"Edge probabilities have a Monte Carlo error of {error:.2f} at most.")
    message = (
        "The chains still disagree on some edges, so those probabilities are averages over rival graphs, with a "
        f"Monte Carlo error of up to {error:.2f}. More data or more posterior.chains will help."
    )
    return Check("chains agree", False, message)


def run_checks(symptoms: Symptoms, findings: Sequence[Finding]) -> list[Check]:
    def check(name: str, fine: str, kinds: Sequence[Kind], left: Tensor | None = None, problem: str = "") -> Check:
        if culprits := [] if left is None else list(compress(symptoms.names, left.tolist())):
            return Check(name, False, problem.format(listed(culprits, 8)))
        found = [finding for finding in findings if finding.kind in kinds and finding.probability > SURE]
        if not found:
            return Check(name, True, fine)
        likeliest = max(found, key=lambda finding: finding.probability)
        return Check(name, False, f"The model allows for the likeliest cause. {likeliest.detail}", is_finding=True)

    return [
        check(
            "clamps hold",
            "Set variables take the values they were given.",
            (Kind.LEAKY_CLAMP, Kind.NOISY_READING),
            symptoms.slip > LOOSE_CLAMP,
            "The values read back for {} stray from those set by more than a quarter of the natural noise. No leak "
            "explains that, so most likely the values are applied imprecisely, or the readout saturates.",
        ),
        check(
            "stable effects",
            "Causes act alike whether they are set or vary on their own.",
            (Kind.HIDDEN_CAUSE, Kind.FEEDBACK_LOOP, Kind.OFF_TARGET),
            symptoms.effects > UNSTABLE_EFFECTS,
            "The causes of {} act differently from one experiment to the next, and no flaw in the model explains it. "
            "Most likely two causes interact, or the conditions changed. The edges' doubt includes this.",
        ),
        check(
            "stable noise",
            "Noise is the same whatever else is set.",
            (),
            symptoms.noise > UNSTABLE_NOISE,
            "The noise of {} differs from one experiment to the next. Most likely it grows with the variable's level, "
            "and logarithms would suit it better.",
        ),
        check("linear mechanisms", "Effects are linear.", (Kind.BENT_EDGE,)),
        check("no drift", "Nothing drifts within an experiment.", (Kind.DRIFT,)),
        check("Gaussian noise", "The noise has no heavy tails.", (Kind.HEAVY_TAILS,)),
    ]
