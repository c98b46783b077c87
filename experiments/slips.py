"""Slips in the data.

Each slip is made in the [bench worlds](#imperfect-experiments) without flaws, in units where the sensors together
follow each variable with a gain of 1. A table gives the mean E-SHD of the clean data, and then what each slip adds to
it, on average and in the worst world.

| Slip | What happens |
|---|---|
| `well` | One row of the third plate reads 9999 throughout. |
| `cell` | One cell of the third plate reads 30. |
| `missing` | One cell of every plate holds -999 for "missing". |
| `typo` | The third plate's largest set value is typed ten times too large, as 51 for 5.1. |
| `barcode` | A further column holds each plate's six-digit number. |
| `bath` | A further column holds each plate's temperature, near 37. |
| `zeros` | 0 is typed wherever a variable was left alone. |
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from bench_worlds import PLATES, REACH, READOUTS, bench_world, plate_seed, plate_values, sensor_gain
from measuring import fresh_seeds
from records import Row, Table
from runner import main

from biols.agent import Campaign
from biols.dataset import Dataset
from biols.environments.base import stream
from biols.environments.simulator import Simulator
from biols.inference import Posterior, fit
from biols.metrics import expected_shd

SLIPS = ("well", "cell", "missing", "typo", "barcode", "bath", "zeros")
CLEAN = "clean"
SLIPPED_PLATE = 2


def run_plate(environment: Simulator, slip: str, seed: int, plate: int, values: np.ndarray) -> Dataset:
    """A plate as the lab writes it down."""
    rng, values = stream(seed, "slip", plate), values.copy()
    x = environment.query(values, plate_seed(seed, plate)) / sensor_gain(environment.settings.kind)
    columns = list(environment.columns or (f"sensor{index}" for index in range(x.shape[1])))
    row, column = rng.integers(x.shape)
    if slip == "well" and plate == SLIPPED_PLATE:
        x[row] = 9999
    elif slip == "cell" and plate == SLIPPED_PLATE:
        x[row, column] = 30
    elif slip == "missing":
        x[row, column] = -999
    elif slip == "typo" and plate == SLIPPED_PLATE:
        values.flat[np.nanargmax(np.abs(values))] *= 10
    elif slip in ("barcode", "bath"):
        constant = rng.integers(100_000, 1_000_000) if slip == "barcode" else round(rng.normal(37, 0.5), 1)
        x, columns = np.column_stack([x, np.full(len(x), constant)]), [*columns, "extra"]
    elif slip == "zeros":
        values = np.nan_to_num(values)
    return Dataset.of(x, values, names=environment.names, experiment=np.full(len(x), f"plate{plate}"), columns=columns)


def fits(scratch: Path, *, seeds: range = fresh_seeds(10)) -> list[Table]:
    """Slips in a fit.

    One fit of all 12 plates.
    """
    return _added_errors(_fit, seeds)


def _fit(environment: Simulator, slip: str, seed: int) -> Posterior:
    plates = enumerate(plate_values(len(environment.names), seed))
    return fit(Dataset.concatenate([run_plate(environment, slip, seed, *plate) for plate in plates]), seed=seed)


def campaigns(scratch: Path, *, seeds: range = fresh_seeds(10), wells: int = 24) -> list[Table]:
    """Slips in a campaign.

    Twelve rounds of `ask` and `tell` with the default acquisition and two targets. The plates have 24 wells, so that a
    slip weighs more. A slip can change which experiments follow, so some of each difference is chance.
    """
    return _added_errors(partial(_campaign, scratch, wells), seeds)


def _campaign(scratch: Path, wells: int, environment: Simulator, slip: str, seed: int) -> Posterior:
    design = {"variables": environment.names, "range": (-REACH, REACH), "max_targets": 2, "samples": wells}
    folder = scratch / f"{environment.settings.kind}-{slip}-{seed}"
    campaign = Campaign.create(folder, {"seed": seed, "design": design}, outputs=False)
    for plate in range(PLATES):
        experiment = campaign.ask()
        rows = run_plate(environment, slip, seed, plate, experiment.values)
        campaign.tell(experiment.id, dict(zip(rows.columns, rows.x.T, strict=True)), values=rows.values)
    return campaign.posterior


def _added_errors(infer: Callable[[Simulator, str, int], Posterior], seeds: range) -> list[Table]:
    rows: dict[str, Row] = {slip: {"Slip": f"`{slip}` adds" if slip != CLEAN else "None"} for slip in (CLEAN, *SLIPS)}
    for kind, described in READOUTS.items():
        worlds, clean = {seed: bench_world(seed, kind) for seed in seeds}, np.zeros(len(seeds))
        for slip, row in rows.items():
            found = {world: infer(world, slip, seed).edge_probabilities() for seed, world in worlds.items()}
            added = np.array([expected_shd(found[world], world.truth.adjacency) for world in found]) - clean
            print(f"{kind}, {slip}: {added.round(2)}", flush=True)
            row[f"Mean, {described}"], row[f"Worst, {described}"] = f"{added.mean():z.2f}", f"{added.max():z.2f}"
            clean = added if slip == CLEAN else clean
    return [Table(list(rows.values()))]


PARTS = (fits, campaigns)

if __name__ == "__main__":
    main(__file__, PARTS)
