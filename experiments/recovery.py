"""Recovery behind a linear readout.

A command's time includes start-up, the report and tracking, and its memory is the peak of its largest process.
"""

from pathlib import Path

import numpy as np
from measuring import biols, fresh_seeds, save, thesis_data, world
from records import Row, Table
from runner import main

from biols.agent import Campaign
from biols.metrics import expected_shd, shd


def _errors(campaign: Campaign, truth: np.ndarray) -> tuple[int, float]:
    probabilities = campaign.posterior.edge_probabilities()
    return shd(probabilities > 0.5, truth), expected_shd(probabilities, truth)


def demo(scratch: Path, *, seeds: range = fresh_seeds(10)) -> list[Table]:
    """The demo.

    `biols run` as it comes, a closed loop on 10 variables, ER-2, with Ray and MLflow; and then the same campaign in
    other worlds, without them.
    """
    cost = biols("run", "--out", scratch / "demo")
    campaign = Campaign.open(scratch / "demo")
    last, ends = campaign.rounds[-1], []
    for seed in seeds:
        changes = {"seed": seed, "environment.host": "local"}
        other = Campaign.create(scratch / str(seed), campaign.config, changes=changes, outputs=False)
        other.run()
        ends.append(other.rounds[-1])
    errors, rows = ([end[key] for end in ends] for key in ("eshd", "samples"))
    own: Row = {"World": "The demo's", "E-SHD": f"{last['eshd']:.2f}", "Rows": last["samples"], "Command": str(cost)}
    others: Row = {
        "World": f"{len(seeds)} others",
        "E-SHD": f"{min(errors):.2f} to {max(errors):.2f}, mean {np.mean(errors):.2f}",
        "Rows": f"{min(rows)} to {max(rows)}",
    }
    return [Table([own, others])]


def fits(scratch: Path, *, seeds: range = fresh_seeds(10)) -> list[Table]:
    """Fits of many rows.

    12,000 rows, half of them in 60 random target sets. The first world goes through `biols fit`.
    """
    rows: list[Row] = []
    for nodes, degree in [(20, 1), (20, 2), (20, 4), (50, 1)]:
        errors = []
        for seed in seeds:
            environment, out = world(seed, nodes=nodes, degree=degree), scratch / f"{nodes}-{degree}-{seed}"
            path = save(thesis_data(environment, 12_000, seed=seed)[0], scratch / "x.npz")
            if seed == seeds.start:
                cost = biols("fit", path, "--out", out)
            else:
                Campaign.fit(out, [path], {"tracking": {"enabled": False}}, report=False)
            errors.append(_errors(Campaign.open(out), environment.truth.adjacency))
        wrong, expected = np.transpose(errors)
        rows.append(
            {
                "Graph": f"{nodes} variables, ER-{degree}",
                "Worlds with SHD 0": f"{(wrong == 0).sum()} of {len(seeds)}",
                "Worst SHD": int(wrong.max()),
                "Mean E-SHD": f"{expected.mean():.2f}",
                "Command": str(cost),
            }
        )
    return [Table(rows)]


def reference(scratch: Path, *, data: Path) -> list[Table]:
    """The thesis author's linear data.

    `biols fit` on `linear_d5_er1_seed0`: 5 variables and 2,000 rows.
    """
    path = data / "reference/linear_d5_er1_seed0.npz"
    cost = biols("fit", path, "--out", scratch / "reference")
    truth = np.load(path.with_suffix(".truth.npz"))["weights"] != 0
    wrong, expected = _errors(Campaign.open(scratch / "reference"), truth)
    return [Table([{"SHD": wrong, "E-SHD": f"{expected:.2f}", "Command": str(cost)}])]


def network(scratch: Path, *, data: Path, seeds: range = fresh_seeds(3)) -> list[Table]:
    """ECOLI70.

    A closed loop on this network of 46 genes and 70 edges, with its noise scaled by 4: 20 rounds of 300 rows.
    """
    environment = {"network": str(data / "networks/ecoli70.json"), "noise_scale": 4, "host": "local"}
    rows: list[Row] = []
    for seed in seeds:
        config = {"seed": seed, "rounds": 20, "environment": environment, "design": {"samples": 300}}
        campaign = Campaign.create(scratch / f"network-{seed}", config, outputs=False)
        campaign.run()
        wrong, expected = _errors(campaign, campaign.environment.truth.adjacency)
        rows.append({"Seed": seed, "SHD": wrong, "E-SHD": f"{expected:.2f}"})
    return [Table(rows)]


PARTS = (demo, fits, reference, network)

if __name__ == "__main__":
    main(__file__, PARTS)
