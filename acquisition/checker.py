"""Checks of an acquisition against its contract; each failure is an `InputError` that names the likely cause."""

import copy
import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import torch

from biols.acquisition.contract import Acquisition, choose
from biols.acquisition.search.snapping import Snapping
from biols.acquisition.validation import valid_scores
from biols.dataset import Dataset, default_names
from biols.design import Design, DesignSpace, Experiment, Limits
from biols.errors import InputError
from biols.inference.stand_in import STAND_IN, StandInGpu
from biols.plugins import place_of, refusing_exit
from biols.scm import SCM
from biols.settings import PosteriorSettings

if TYPE_CHECKING:
    from biols.inference import Posterior

EXAMPLE_SPACE = DesignSpace(
    names=default_names(5),
    limits=(Limits(-8, 8), Limits(2, 12), Limits(0, 9, step=1), Limits(0, 8, levels=(0, 1, 8)), Limits(-4, 4, cost=2)),
    max_targets=2,
    samples=20,
)
QUICK = PosteriorSettings(readout="linear", chains=4, tolerance=0.5)


@refusing_exit()
def check_acquisition(acquisition: Acquisition, space: DesignSpace = EXAMPLE_SPACE) -> None:
    """Ask for designs on a made-up system: with no data, with data, and with an experiment pending; then as on a GPU.

    Raises on the first fault. Pass your campaign's `space` if the acquisition names its variables.
    """
    from biols.inference import fit

    if not isinstance(acquisition, Acquisition):
        raise InputError(f"Expected an instance of a biols.acquisition.Acquisition subclass, not {acquisition!r}.")
    data = _example_data(space)
    prior, posterior = (fit(rows, settings=QUICK, limits=space.limits) for rows in (Dataset.empty(space.names), data))
    pending = [Experiment("pending", space.names, data.values[-space.samples :])]
    situations = [(prior, []), (posterior, []), (posterior, pending)]
    unused, used = acquisition, copy.deepcopy(acquisition)
    for state, waiting in situations:
        first = _choose(used, state, space, waiting)
        again = _choose(copy.deepcopy(unused), state, space, waiting)
        if not all(map(np.array_equal, dataclasses.astuple(first), dataclasses.astuple(again))):
            raise InputError(
                f"{type(used).__name__} chose two designs for the same posterior and seed, so a resumed campaign would "
                "differ. Draw random numbers from self.rng, and keep nothing between rounds."
            )
    if type(used).score is not Acquisition.score:
        _check_scores_stand_alone(used, posterior, space)
    for state, waiting in situations:
        _check_on_a_gpu(copy.deepcopy(unused), state, space, waiting)


def _choose(acquisition: Acquisition, posterior: "Posterior", space: DesignSpace, pending: list[Experiment]) -> Design:
    before = posterior.to_bytes()
    design = choose(acquisition, posterior, space, pending=pending, rng=np.random.default_rng(0))
    if posterior.to_bytes() != before:
        raise InputError(f"{type(acquisition).__name__} changed the posterior. Clone a tensor before changing it.")
    return design


def _check_scores_stand_alone(acquisition: Acquisition, posterior: "Posterior", space: DesignSpace) -> None:
    """The search compares scores from different calls."""
    snapping = Snapping(space, posterior.weights.device)
    targets = torch.eye(len(space.names), dtype=torch.bool, device=snapping.device)
    designs = snapping.designs(targets, *snapping.moments(snapping.centre, snapping.half_width))

    def score(part: slice) -> torch.Tensor:
        some = designs.take(part)
        return valid_scores(type(acquisition).__name__, acquisition.score(posterior, some), some)

    together = score(slice(None))
    is_random = not torch.equal(together, score(slice(None)))
    apart = torch.cat([score(slice(1)), score(slice(1, None))])
    if not is_random and not torch.allclose(together, apart, rtol=1e-3, atol=0):
        raise InputError(
            f"{type(acquisition).__name__}.score gives a design a score that depends on the others in its batch. "
            "Is it normalised or ranked over designs?"
        )


def _check_on_a_gpu(
    acquisition: Acquisition, posterior: "Posterior", space: DesignSpace, pending: list[Experiment]
) -> None:
    """The same call has passed on the CPU, so whatever fails here is a matter of devices."""
    stored = posterior.to_bytes()
    with StandInGpu():
        moved = type(posterior).from_bytes(stored, STAND_IN)
        try:
            choose(acquisition, moved, space, pending=pending, rng=np.random.default_rng(0))
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"{type(acquisition).__name__} would fail on a GPU ({place_of(error)}): {error}."
            ) from error


def _example_data(space: DesignSpace) -> Dataset:
    """A chain behind a linear readout, with each variable set in turn."""
    rng, d = np.random.default_rng(0), len(space.names)
    half_width = (space.high - space.low) / 2
    unit = np.where(half_width > 0, half_width / 4, 1.0)
    chain = SCM(space.names, 0.7 * np.eye(d, k=1) * unit / unit[:, None], unit, np.zeros(d))
    wide = dataclasses.replace(space, samples=max(space.samples, 2 * d + 10))
    designs = [Design(targets, space.low + half_width, half_width) for targets in np.eye(d, dtype=bool)]
    values = np.concatenate([wide.draw(design, rng) for design in designs])
    x = (chain.sample(values, rng) / unit) @ rng.standard_normal((d, 2 * d + 5))
    return Dataset.of(x + 0.05 * rng.standard_normal(x.shape), values, names=space.names)
