"""A GPU against two CPU cores of the same machine. `python experiments/gpu.py [CASE...]`; needs no Ray or MLflow."""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from measuring import FIRST_SEED, lab, round_seconds, thesis_data, timed, world

from biols.inference import fit, resolve_device
from biols.metrics import shd
from biols.settings import PosteriorSettings


class Case(NamedTuple):
    environment: dict[str, Any]
    rows: int
    deviation: float = 2


CASES = {
    "10": Case({"nodes": 10}, 2000),
    "50": Case({"nodes": 50}, 12_000),
    "mlp": Case({"kind": "mlp", "nodes": 20}, 12_000),
    "chemistry": Case({"kind": "chemistry", "nodes": 5}, 4000, deviation=1),
    "200": Case({"nodes": 200, "readout_size": 2000}, 12_000),
    "500": Case({"nodes": 500, "readout_size": 2000}, 12_000),
}


def measure(case: Case, devices: list[str], chains: list[int], scratch: Path) -> None:
    environment = world(FIRST_SEED, **case.environment)
    data, _ = thesis_data(environment, case.rows, case.deviation)
    found, times = [], []
    for device in devices:
        # Fetching the probabilities waits for the device.
        cold, probabilities = timed(lambda device=device: fit(data, device=device).edge_probabilities())
        campaign = lab(scratch, environment, data, device)
        found.append(probabilities)
        times.append((cold, round_seconds(campaign, environment, rounds=3)))
        errors = shd(probabilities > 0.5, environment.truth.adjacency)
        print(f"  {device}: cold fit {cold:.2f} s, round {times[-1][1]:.2f} s, SHD {errors}", flush=True)
    for count in chains:
        settings = PosteriorSettings(chains=count)
        cold, _ = timed(lambda settings=settings: fit(data, settings=settings, device=devices[0]).edge_probabilities())
        print(f"  {devices[0]}, {count} chains: cold fit {cold:.2f} s", flush=True)
    if len(devices) == 2:
        cold_ratio, round_ratio = np.divide(times[1], times[0])
        print(f"  {cold_ratio:.1f}x and {round_ratio:.1f}x; probabilities differ by {np.ptp(found, axis=0).max():.3f}")
        campaign.configure({"device": devices[0]})
        round_seconds(campaign, environment, rounds=1)
        errors = shd(campaign.posterior.edge_probabilities() > 0.5, environment.truth.adjacency)
        print(f"  begun on {devices[1]} and resumed on {devices[0]}: SHD {errors}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", default="cuda", help="cpu tries the benchmark itself where there is no GPU")
    parser.add_argument("--chains", type=int, nargs="*", default=[], help="also time cold fits with these many")
    options = parser.parse_args()
    torch.set_num_threads(2)
    print(torch.cuda.get_device_name() if resolve_device(options.device).type == "cuda" else "No GPU")
    for device in (options.device, "cpu"):  # imports and kernels load outside the timings
        fit(thesis_data(world(0, kind="mlp", nodes=3), 400)[0], device=device)
    for name in options.cases:
        print(f"{name}: {CASES[name]}")
        with tempfile.TemporaryDirectory() as folder:
            # 500 nodes are too many for two cores.
            devices = [options.device] if name == "500" else [options.device, "cpu"]
            measure(CASES[name], devices, options.chains, Path(folder))
