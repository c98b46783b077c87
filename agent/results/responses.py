"""`responses.csv`, for any campaign with a readout of columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from biols.dataset import Dataset
from biols.design import Limits
from biols.files import write_csv

if TYPE_CHECKING:
    from biols.inference import Posterior
    from biols.inference.screens.parts import Responses

MOST_LINES = 20_000_000


def responses_of(posterior: "Posterior", data: Dataset, limits: Sequence[Limits]) -> "Responses | None":
    """A screen's posterior holds them. For variables that are set they take a fit of their own."""
    from biols.inference.data.scales import in_logs
    from biols.inference.devices import threads_for
    from biols.inference.randomness import Randomness
    from biols.inference.screens.responses import fit_responses

    if posterior.screen is not None:
        return posterior.screen.responses
    if data.x.ndim != 2 or not data.targets.any() or len(data.names) * data.x.shape[1] > MOST_LINES:
        return None
    data = data.take(np.delete(np.arange(len(data)), posterior.left_out)) if posterior.left_out else data
    with threads_for(len(data.names), data.x.size):
        return fit_responses(in_logs(data, limits), limits, Randomness(0, posterior.weights.device)).responses


def write_responses(directory: Path, posterior: "Posterior", responses: "Responses | None") -> None:
    """Without any, an earlier file goes: it would be out of date."""
    from biols.inference.posterior.frames import column_names

    if responses is None:
        (directory / "responses.csv").unlink(missing_ok=True)
        return
    numbers = responses.intervals().permute(1, 2, 0).cpu().numpy()
    columns = column_names(posterior.columns, numbers.shape[1])
    lines = (
        [name, column, *ends]
        for name, own in zip(posterior.names, numbers, strict=True)
        if not np.isnan(own).all()
        for column, ends in zip(columns, own.tolist(), strict=True)
    )
    write_csv(directory / "responses.csv", ["variable", "column", "change", "change_low", "change_high"], lines)
