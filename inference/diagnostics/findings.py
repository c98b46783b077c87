"""The flaws of a posterior's draws, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from biols.findings import Finding, Kind
from biols.inference.algebra import reachable
from biols.inference.posterior.effects import bent_curves, has_edge
from biols.inference.posterior.parts import Draws

WORTH_LISTING = 0.5
FLAT = 0.3
"""A stretch of a curve is flat if its slope is below this share of the steepest."""


class Instrument(NamedTuple):
    """Probabilities, and two sizes."""

    offsets: float
    drift: float
    gain: float
    gain_range: tuple[float, float]
    heavy_tails: float
    tails: float


def describe_instrument(instrument: Instrument) -> list[Finding]:
    low, high = instrument.gain_range
    gain = f"The readout's gain differs between experiments, from {low:.2f} to {high:.2f} times the usual one."
    tails = (
        f"The noise is Student-t with about {instrument.tails:g} degrees of freedom, so extreme rows count for less."
    )
    findings = [
        Finding(Kind.PLATE_OFFSETS, "experiments", instrument.offsets, OFFSETS),
        Finding(Kind.DRIFT, "experiments", instrument.drift, DRIFT),
        Finding(Kind.PLATE_GAIN, "experiments", instrument.gain, gain),
        Finding(Kind.HEAVY_TAILS, "rows", instrument.heavy_tails, tails),
    ]
    return [finding for finding in findings if finding.probability > 0.5]


OFFSETS = "Whole experiments are shifted against each other, so comparisons between them count for less."
DRIFT = "Readings drift along an experiment's rows, in the order in which they were told. That trend is taken out."


def describe_flaws(names: Sequence[str], draws: Draws, scale_known: Tensor, all_identified: bool) -> list[Finding]:
    """The likeliest first. A variable that is not identified is a hidden cause too, but no news."""
    flaws, noise = draws.flaws, draws.noise
    assert flaws is not None
    findings = [*_loops(names, draws), *_bends(names, draws)]
    for (i, j), chance, size in _terms(flaws.correlation.triu(1) * all_identified):
        detail = f"Something unseen moves {names[i]} and {names[j]}: their noise has a correlation of {_range(size)}."
        findings.append(Finding(Kind.HIDDEN_CAUSE, f"{names[i]}, {names[j]}", chance, detail))
    for (i, j), chance, size in _terms(flaws.off_target):
        amount = f", by {_range(size)} a unit" if scale_known[j] else ""
        detail = f"Setting {names[i]} also moves {names[j]} directly{amount}."
        findings.append(Finding(Kind.OFF_TARGET, f"{names[i]} -> {names[j]}", chance, detail))
    for (j,), chance, size in _terms(flaws.leak):
        detail = f"The clamp on {names[j]} holds {_range(1 - size, '.0%')}; the rest still follows its causes."
        findings.append(Finding(Kind.LEAKY_CLAMP, names[j], chance, detail))
    for (j,), chance, size in _terms(flaws.blur / noise):
        detail = f"{names[j]} is read with an error of {_range(size)} times its natural noise."
        findings.append(Finding(Kind.NOISY_READING, names[j], chance, detail))
    return sorted(findings, key=lambda finding: -finding.probability)


def _terms(sizes: Tensor) -> Iterator[tuple[list[int], float, Tensor]]:
    """Each entry of `(p, ...)` draws that is often there: its index, its probability, and its sizes when it is."""
    chances = (sizes != 0).double().mean(0)
    for index in (chances >= WORTH_LISTING).nonzero().tolist():
        drawn = sizes[(slice(None), *index)]
        yield index, float(chances[tuple(index)]), drawn[drawn != 0]


def _range(sizes: Tensor, form: str = ".2g") -> str:
    """The median, and the 90% interval."""
    low, median, high = sizes.quantile(sizes.new_tensor([0.05, 0.5, 0.95])).tolist()
    return f"{median:{form}} ({low:{form}} to {high:{form}})"


def _loops(names: Sequence[str], draws: Draws) -> Iterator[Finding]:
    """One finding for each set of variables that all reach one another."""
    reaches = reachable(has_edge(draws))
    mutual = reaches & reaches.mT
    is_first = mutual.diagonal(dim1=1, dim2=2) & ~mutual.tril(-1).any(2)
    for members, count in Counter(map(tuple, mutual[is_first].tolist())).items():
        if count >= WORTH_LISTING * len(mutual):
            *most, last = (name for name, is_member in zip(names, members, strict=True) if is_member)
            detail = f"{', '.join(most)} and {last} regulate each other. Effects are those at equilibrium."
            yield Finding(Kind.FEEDBACK_LOOP, ", ".join([*most, last]), count / len(mutual), detail)


def _bends(names: Sequence[str], draws: Draws) -> Iterator[Finding]:
    for (i, j), (chance, z, effects) in bent_curves(draws, WORTH_LISTING).items():
        slopes = effects.mean(0)[torch.linspace(0, len(z) - 1, 6, device=z.device).long()].diff()
        first, *_, last = (slopes / slopes.abs().max()).tolist()
        flat_ends = [end for end, slope in (("low", first), ("high", last)) if abs(slope) < FLAT]
        if first * last < 0 and not flat_ends:
            shape = f"is {'U-shaped' if first < 0 else 'hump-shaped'}"
        elif flat_ends:
            shape = f"levels off where {names[i]} is {' or '.join(flat_ends)}"
        else:
            shape = "is curved"
        detail = f"The effect of {names[i]} on {names[j]} {shape}. Its weight is the mean slope over the values seen."
        yield Finding(Kind.BENT_EDGE, f"{names[i]} -> {names[j]}", chance, detail)
