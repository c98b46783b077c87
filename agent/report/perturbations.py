"""What each of a screen's perturbations did, strongest first, and which ones act alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from biols.dataset import Dataset
from biols.design import Limits
from biols.inference import Posterior
from biols.inference.data.scales import in_logs
from biols.inference.devices import threads_for
from biols.inference.posterior.frames import column_names
from biols.inference.randomness import Randomness
from biols.inference.screens.testing import HeldOut, held_out_errors

MOST_COLUMNS, MOST_ALIKE, ALIKE = 5, 3, 0.7


@dataclass(frozen=True)
class Perturbation:
    name: str
    rows: int
    is_active: bool
    strength: float
    moved: int
    """The columns whose interval excludes zero."""
    scatter: float
    responders: float | None
    largest: list[tuple[str, float, float, float]]
    """Columns, each with its change and that one's interval."""
    alike: list[tuple[str, float]]


def perturbations(posterior: Posterior) -> list[Perturbation]:
    responses = posterior.screen and posterior.screen.responses
    if not responses:
        return []
    ends, is_active, names = responses.intervals().cpu(), responses.is_active.cpu(), posterior.names
    standard = responses.reported(responses.mean).cpu()
    is_moved, columns = ends[1] * ends[2] > 0, column_names(posterior.columns, ends.shape[2])
    directions = torch.nn.functional.normalize(standard, dim=1) * is_active[:, None]
    likeness = (directions @ directions.T).fill_diagonal_(0.0)
    found, strength = [], responses.strength.cpu()
    for j in (strength + strength.max() * is_active).argsort(descending=True, stable=True).tolist():
        largest = (standard[j].abs() * is_moved[j]).argsort(descending=True)[
            : min(MOST_COLUMNS, int(is_moved[j].sum()))
        ]
        alike = likeness[j].argsort(descending=True)[: min(MOST_ALIKE, int((likeness[j] > ALIKE).sum()))]
        share = float(responses.responders[j])
        found.append(
            Perturbation(
                names[j],
                int(posterior.clamped_rows[j]),
                bool(is_active[j]),
                float(strength[j]),
                int(is_moved[j].sum()),
                float(responses.scatter[j]) ** 0.5,
                None if math.isnan(share) else share,
                [(columns[column], *ends[:, j, column].tolist()) for column in largest.tolist()],
                [(names[other], float(likeness[j, other])) for other in alike.tolist()],
            )
        )
    return [each for each in found if each.rows]


def held_out(posterior: Posterior, data: Dataset, limits: Sequence[Limits]) -> HeldOut | None:
    with threads_for(len(data.names), data.x.size):
        return held_out_errors(in_logs(data, limits), limits, Randomness(0, posterior.weights.device))
