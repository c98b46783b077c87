"""The worlds that flaws and slips are measured in, and their plates. `flaws.py` describes them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from measuring import world

from biols.dataset import Dataset
from biols.environments.base import stream
from biols.environments.simulator import Simulator
from biols.environments.truth import failed_rows

READOUTS = {"linear": "behind a linear readout", "identity": "observed directly"}
NODES, PLATES, WELLS, REACH = 8, 12, 96, 4.0
SENSORS_A_VARIABLE = 5
SENSOR_NOISE = 0.05

FLAWS: dict[str, dict[str, Any]] = {
    "hidden_causes": {"confounder": 1, "confounder_count": 2, "confounder_size": 3},
    "loop": {"feedback": 0.5},
    "drift": {"plate_drift": 1.5},
    "plates": {"plate_offsets": 0.5, "plate_gain": 0.1},
    "failed_wells": {"failed_wells": 0.02},
    "leaky_clamps": {"clamp_strength": (0.5, 0.9)},
    "sensor_noise": {"readout_noise": 0.5},
    "off_target": {"off_target": 0.5, "off_target_share": 0.25},
    "heavy_tails": {"tail_degrees": 3},
    "bends": {"bent_edges": 0.5},
    "missing_cells": {"missing_cells": 0.05},
    "detection_limit": {"detection_limit": 1.5},
}
CASES = {"none": {}, **FLAWS, "clamps_at_90": {"clamp_strength": 0.9}}


def sensor_gain(kind: str, nodes: int = NODES) -> float:
    """How far a unit of one variable moves the whole readout: `linear` has entries from U(-5, 5)."""
    return math.sqrt(SENSORS_A_VARIABLE * nodes * 25 / 3) if kind == "linear" else 1.0


def bench_settings(kind: str, case: str = "none", nodes: int = NODES) -> dict[str, Any]:
    """An `[environment]` table. `case` is one of `CASES`, or several joined by +."""
    settings = {"kind": kind, "nodes": nodes, "degree": 1.5, "weights": (0.4, 1.1), "noise": (0.6, 1.4)}
    settings |= {"safe_range": (-REACH, REACH), "readout_noise": SENSOR_NOISE, "host": "local"}
    for flaw in case.split("+"):
        settings |= CASES[flaw]
    settings["readout_noise"] *= sensor_gain(kind, nodes)
    return settings | ({"readout_size": SENSORS_A_VARIABLE * nodes} if kind == "linear" else {})


def bench_world(seed: int, kind: str, case: str = "none", nodes: int = NODES) -> Simulator:
    return world(seed, **bench_settings(kind, case, nodes))


def check_cases(cases: Iterable[str]) -> None:
    if unknown := {flaw for case in cases for flaw in case.split("+")} - CASES.keys():
        raise SystemExit(f"There is no flaw {min(unknown)!r}, only {', '.join(CASES)}.")


def plate_values(nodes: int, seed: int, wells: int = WELLS) -> np.ndarray:
    """`(PLATES, wells, d)`. Each plate after the first sets a quarter of the variables, dealt anew in every turn."""
    rng = stream(seed, "plate values")
    turns = [group for _ in range(PLATES) for group in np.array_split(rng.permutation(nodes), 4)]
    values = np.full((PLATES, wells, nodes), np.nan)
    for plate, targets in zip(values[1:], turns, strict=False):
        plate[:, targets] = rng.uniform(-REACH, REACH, (wells, len(targets)))
    return values


def plate_seed(seed: int, plate: int) -> int:
    return int(stream(seed, "plate", plate).integers(2**31))


def run_plates(environment: Simulator, seed: int, wells: int = WELLS) -> tuple[Dataset, list[int]]:
    """The rows and, for scoring, the indices of the failed wells."""
    values = plate_values(len(environment.names), seed, wells)
    seeds = [plate_seed(seed, plate) for plate in range(PLATES)]
    data = Dataset.of(
        np.concatenate(list(map(environment.query, values, seeds))),
        np.concatenate(values),
        names=environment.names,
        experiment=np.repeat([f"plate{plate}" for plate in range(PLATES)], wells),
        columns=environment.columns,
    )
    return data, np.flatnonzero([failed_rows(environment, wells, own) for own in seeds]).tolist()
