"""The thesis's data: random target sets with Gaussian values, beside observational rows."""

from typing import Any

import numpy as np

from biols.dataset import Dataset
from biols.environments.base import Environment, stream
from biols.environments.hosting import Host
from biols.environments.simulator import Simulator
from biols.errors import InputError


def random_experiments(environment: Environment, **design: Any) -> Dataset:
    """The rows of `random_experiments_with_latents`, which takes the same keywords."""
    return random_experiments_with_latents(environment, **design)[0]


def random_experiments_with_latents(
    environment: Environment,
    *,
    sets: int,
    rows: int,
    deviation: float,
    seed: int,
    observational: float = 0.5,
    paired: bool = False,
    max_targets: int | None = None,
) -> tuple[Dataset, np.ndarray | None]:
    """`sets` experiments of `rows` rows, each with 1 to `max_targets` (by default d - 1) random targets.

    Values are drawn per row from N(0, `deviation`^2), unclipped. `observational` is the share of all rows in which
    nothing is set; they come first. With `paired`, each shares its exogenous noise with one interventional row.
    The `(n, d)` true latents, for scoring, come only from a built-in simulator.
    """
    d = len(environment.names)
    most = d - 1 if max_targets is None else max_targets
    if sets < 1 or rows < 1 or not 0 <= observational < 1 or not 1 <= most <= d:
        raise InputError(f"Expected sets >= 1, rows >= 1, 0 <= observational < 1 and 1 <= max_targets <= {d}.")
    if paired and (observational != 0.5 or not isinstance(environment, Simulator)):
        raise InputError("Pairs need a built-in simulator, and observational = 0.5.")
    rng = stream(seed, "experiments")
    values = np.full((sets, rows, d), np.nan)
    for experiment in values:
        targets = rng.choice(d, rng.integers(1, most + 1), replace=False)
        experiment[:, targets] = deviation * rng.standard_normal((rows, len(targets)))
    unset = np.full((round(sets * rows * observational / (1 - observational)), d), np.nan)
    controls = np.split(unset, sets) if paired else [unset] if len(unset) else []
    batches = [*controls, *values]
    labels = [f"control{index}" for index in range(len(controls))] + [f"set{index}" for index in range(sets)]
    sizes = [len(batch) for batch in batches]
    seeds = rng.integers(2**31, size=len(batches)).tolist()
    runs = zip(batches, seeds, seeds[:sets] * 2 if paired else seeds, np.cumsum([0, *sizes[:-1]]), strict=True)
    if isinstance(environment, Simulator):
        results = [
            environment.observe(batch, own, start=start, noise_seed=shared) for batch, own, shared, start in runs
        ]
        x, z = map(np.concatenate, zip(*results, strict=True))
    else:
        x, z = np.concatenate([Host(environment).query(batch, own, start=start) for batch, own, _, start in runs]), None
    data = Dataset.of(
        x,
        np.concatenate(batches),
        names=tuple(environment.names),
        experiment=np.repeat(labels, sizes),
        pair=np.tile(np.arange(sets * rows), 2) if paired else None,
        columns=environment.columns,
    )
    return data, z
