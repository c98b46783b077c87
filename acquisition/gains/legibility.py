"""The values from which a readout can be learned. Set values are its labels, and two labels show no curve."""

from typing import TYPE_CHECKING

from biols.acquisition.search.greedy import ANY_VALUES, Bounds
from biols.inference.data.identification import SPARE_ROWS

if TYPE_CHECKING:
    from biols.inference import Posterior

CURVED_STRENGTHS = (0.2, 1.0)
"""The least and most deviation about the middle of a range, in half-widths."""
CAREFUL_STRENGTH = 0.5
UNSEEN_STRENGTH = 1.0
"""Before any data: strong, with two thirds of the values inside the range in case the readout turns out curved."""


def legible_values(posterior: "Posterior") -> Bounds:
    if posterior.scales is not None and posterior.scales.is_log.any():  # doses are spread over their decades
        return (0, _spread(CURVED_STRENGTHS[0])), (0, _spread(UNSEEN_STRENGTH))
    if posterior.screen is not None:
        return ANY_VALUES
    if posterior.readout is None:
        return (0, 0), (0, _spread(UNSEEN_STRENGTH))
    least, most = map(_spread, CURVED_STRENGTHS)
    # Until every variable can be read, nothing says where strong values would drive the others.
    # Spare components may turn out to be a curve.
    has_spare = posterior.evidence.rows_to_identify > len(posterior.names) + SPARE_ROWS
    if (is_curved(posterior) or may_saturate(posterior) or has_spare) and not posterior.identified.all():
        return (0, least), (0, _spread(CAREFUL_STRENGTH))
    if is_curved(posterior):
        return (0, least), (0, most)
    return ANY_VALUES


def is_curved(posterior: "Posterior") -> bool:
    return getattr(posterior.readout, "curved", False)


def may_saturate(posterior: "Posterior") -> bool:
    """Pixels always can, and a readout that has cut off one variable will cut off others before that shows."""
    readout, evidence = posterior.readout, posterior.evidence
    is_picture = readout is not None and readout.deviation().dim() > 1
    return is_picture or bool((evidence.visible_low.isfinite() | evidence.visible_high.isfinite()).any())


def _spread(strength: float) -> float:
    return strength / (1 + strength)
