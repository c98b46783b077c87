"""Is the graph recovered behind a linear readout? `python experiments/recovery.py [demo fits reference network]`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import FIRST_SEED, biols, parts_parser, save, seeds, thesis_data, world

from biols.agent import Campaign
from biols.metrics import expected_shd, shd


def demo(scratch: Path, options: argparse.Namespace) -> None:
    """`biols run` as it comes, with Ray and MLflow, and then on other worlds without them."""
    cost = biols("run", "--out", scratch / "demo")
    campaign = Campaign.open(scratch / "demo")
    print(f"demo: E-SHD {campaign.rounds[-1]['eshd']:.2f} after {campaign.rounds[-1]['samples']} rows; {cost}")
    ends = []
    for seed in seeds(options.seeds):
        changes = {"seed": seed, "environment.host": "local"}
        other = Campaign.create(scratch / str(seed), campaign.config, changes=changes, outputs=False)
        other.run()
        ends.append((round(other.rounds[-1]["eshd"], 2), other.rounds[-1]["samples"]))
    print(f"demo on other worlds, (E-SHD, rows): {ends}")


def fits(scratch: Path, options: argparse.Namespace) -> None:
    """12,000 rows, half of them in 60 random target sets. The first seed goes through the command line."""
    for nodes, degree in [(20, 1), (20, 2), (20, 4), (50, 1)]:
        errors, expected = [], []
        for seed in seeds(options.seeds):
            environment, out = world(seed, nodes=nodes, degree=degree), scratch / f"{nodes}-{degree}-{seed}"
            path = save(thesis_data(environment, 12_000, seed=seed)[0], scratch / "x.npz")
            if seed == FIRST_SEED:
                cost = biols("fit", path, "--out", out)
            else:
                Campaign.fit(out, [path], {"tracking": {"enabled": False}}, report=False)
            probabilities = Campaign.open(out).posterior.edge_probabilities()
            errors.append(shd(probabilities > 0.5, environment.truth.adjacency))
            expected.append(expected_shd(probabilities, environment.truth.adjacency))
        print(f"{nodes} nodes, ER-{degree}: SHD {errors}, mean E-SHD {np.mean(expected):.2f}; {cost}", flush=True)


def reference(scratch: Path, options: argparse.Namespace) -> None:
    """The thesis author's own linear data."""
    path = options.data / "reference/linear_d5_er1_seed0.npz"
    cost = biols("fit", path, "--out", scratch / "reference")
    probabilities = Campaign.open(scratch / "reference").posterior.edge_probabilities()
    truth = np.load(path.with_suffix(".truth.npz"))["weights"] != 0
    print(f"reference: SHD {shd(probabilities > 0.5, truth)}, E-SHD {expected_shd(probabilities, truth):.2f}; {cost}")


def network(scratch: Path, options: argparse.Namespace) -> None:
    """A closed loop on ECOLI70 with its noise scaled by 4: 20 rounds of 300 rows."""
    environment = {"network": str(options.data / "networks/ecoli70.json"), "noise_scale": 4, "host": "local"}
    for seed in seeds(min(options.seeds, 3)):
        config = {"seed": seed, "rounds": 20, "environment": environment, "design": {"samples": 300}}
        campaign = Campaign.create(scratch / f"network-{seed}", config, outputs=False)
        campaign.run()
        errors = shd(campaign.posterior.edge_probabilities() > 0.5, campaign.environment.truth.adjacency)
        print(f"ECOLI70, seed {seed}: SHD {errors}, E-SHD {campaign.rounds[-1]['eshd']:.2f}", flush=True)


if __name__ == "__main__":
    parser = parts_parser(__doc__, [demo, fits], [reference, network])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--data", type=Path, help="holds reference/ and networks/, for the parts of those names")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), options)
