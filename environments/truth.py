"""What is true of a world, flaws included. This is for scoring, and never reaches inference or acquisition."""

import itertools
from collections.abc import Iterable

import numpy as np

from biols.environments.base import Environment, split
from biols.environments.simulator import Simulator

NOISY_READING = 0.2
"""Every reading has some noise. It counts as a flaw from this share of the variable's own noise deviation."""


def true_weights(environment: Environment) -> np.ndarray | None:
    """`(d, d)`, nonzero at every true edge, a loop's reverse edge too; None if the environment has no `truth`."""
    if isinstance(environment, Simulator):
        return environment.mechanism.weights
    return None if environment.truth is None else environment.truth.weights


def true_adjacency(world: Simulator) -> np.ndarray:
    return world.mechanism.weights != 0


def bent_edges(world: Simulator) -> np.ndarray:
    """`(d, d)` booleans: the edges whose weight is not their slope."""
    bent = world.truth.adjacency & (world.settings.nonlinearity > 0)
    for edge in world.mechanism.bends:
        bent[edge] = True
    return bent


def failed_rows(environment: Environment, rows: int, seed: int) -> np.ndarray:
    """`(rows,)` booleans: the failed wells of the experiment that is queried with this seed, whatever it sets."""
    if not isinstance(environment, Simulator):
        return np.zeros(rows, dtype=bool)
    blocks = split(environment, np.full((rows, len(environment.names)), np.nan), seed)
    return np.concatenate([environment.instrument.failed(block) for block in blocks])


def true_findings(world: Simulator) -> set[tuple[str, str]]:
    """The kind and subject of every finding that is true, apart from rows left out: see `failed_rows`."""
    settings, mechanism = world.settings, world.mechanism
    confounded = [pair for cause in mechanism.loadings for pair in itertools.combinations(np.flatnonzero(cause), 2)]
    hit = [(source, mechanism.bystander[source]) for source in np.flatnonzero(mechanism.off_target)]

    def about(kind: str, subjects: Iterable[Iterable[int | np.integer]], joint: str = "") -> set[tuple[str, str]]:
        return {(kind, joint.join(world.names[variable] for variable in subject)) for subject in subjects}

    general = {
        ("drift", "experiments"): settings.drift or settings.plate_drift,
        ("plate offsets", "experiments"): settings.offsets or settings.plate_offsets,
        ("plate gain", "experiments"): settings.plate_gain,
        ("heavy tails", "rows"): settings.tail_degrees,
    }
    return {finding for finding, strength in general.items() if strength}.union(
        about("hidden cause", confounded, ", "),
        about("feedback loop", [sorted(mechanism.loop)] if mechanism.loop else [], ", "),
        about("leaky clamp", np.argwhere(mechanism.clamp_strength < 1)),
        about("off-target effect", hit, " -> "),
        about("bent edge", np.argwhere(bent_edges(world)), " -> "),
        about("noisy reading", np.argwhere(reading_noise(world) >= NOISY_READING)),
    )


def reading_noise(world: Simulator) -> np.ndarray:
    """`(d,)` the error of each variable's least-squares reading near the mean, in units of its noise deviation.

    That is `readout_noise * sqrt(diag((J J^T)^-1))`, where row `i` of `J` is what one deviation of `i` changes.
    """
    mean, d = world.truth.moments()[0], len(world.names)
    slopes = (world.project(mean + np.diag(world.truth.noise)) - world.project(mean[None])).reshape(d, -1)
    gram = slopes @ slopes.T
    ridge = 1e-12 * (np.trace(gram) or 1) * np.eye(d)  # a readout need not show every variable
    return world.readout_noise * np.sqrt(np.diag(np.linalg.inv(gram + ridge)))
