"""Speed.

Wall times, which need an idle machine and still vary by a third or more from run to run. The world has the seed 1000,
and its readout is linear, with 100 columns, unless stated. A command's memory is the peak of its largest process.
"""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np
from measuring import FIRST_SEED, biols, lab, peak_megabytes, round_seconds, save, thesis_data, timed, warm_up, world
from records import Row, Table
from runner import main

from biols.acquisition import choose, make_acquisition
from biols.agent import Campaign
from biols.inference import fit
from biols.metrics import shd


def fits(scratch: Path) -> list[Table]:
    """A fit.

    A fit from nothing on 12,000 rows, starting from the raw readout. The time is the median of five fits, or of three
    commands, and the SHD is the worst of the five. The command adds the imports of torch and matplotlib, the report and
    MLflow's database; `--no-report` and `--set tracking.enabled=false` leave the last two out.
    """
    warm_up()
    rows: list[Row] = []
    for nodes, degree in [(20, 1), (20, 2), (30, 1), (30, 2), (50, 1)]:
        environment = world(FIRST_SEED, nodes=nodes, degree=degree)
        data, _ = thesis_data(environment, 12_000)
        times, posteriors = zip(*(timed(partial(fit, data, seed=seed)) for seed in range(5)), strict=True)
        errors = max(shd(posterior.edge_probabilities() > 0.5, environment.truth.adjacency) for posterior in posteriors)
        rows.append({"Graph": f"{nodes} variables, ER-{degree}", "Fit": f"{np.median(times):.2f} s", "SHD": errors})
        if nodes == 30:
            path = save(data, scratch / "data.npz")
            _, cost, _ = sorted(biols("fit", path, "--out", scratch / f"fit-{degree}-{run}") for run in range(3))
            rows[-1]["Whole `biols fit` command"] = str(cost)
    return [Table(rows)]


def rounds(scratch: Path) -> list[Table]:
    """A round.

    `tell` and the next `ask` in Python, storage included, at 20 variables and ER-2. The median of fifteen.
    """
    warm_up()
    table: list[Row] = []
    for rows, size in [(2000, 100), (10_000, 100), (100_000, 100), (2000, 1000)]:
        environment = world(FIRST_SEED, nodes=20, degree=2, readout_size=size)
        data, _ = thesis_data(environment, rows)
        seconds = round_seconds(lab(scratch, environment, data), environment, rounds=15)
        table.append({"Rows": f"{rows:,}", "Readout columns": f"{size:,}", "Round": f"{seconds:.2f} s"})
    return [Table(table)]


def readouts(scratch: Path) -> list[Table]:
    """A round for each readout.

    A campaign's first fit on an ER-2 graph, and the median of the five whole rounds that follow. A neural round trains
    for a few steps, and then reads every row again through the changed decoder.
    """
    warm_up()
    cases = [(kind, 5, 4000) for kind in ("identity", "rotation", "linear", "mlp", "chemistry")]
    table: list[Row] = []
    for kind, nodes, rows in [*cases, ("mlp", 20, 12_000), ("chemistry", 10, 8000)]:
        environment = world(FIRST_SEED, kind=kind, nodes=nodes, degree=2)
        data, _ = thesis_data(environment, rows, 1 if kind == "chemistry" else 2, sets=rows // 200)
        campaign = lab(scratch, environment, data, readout=kind if kind == "identity" else "auto")
        cold, warm = campaign.rounds[0]["seconds"], round_seconds(campaign, environment)
        table.append(
            {
                "Simulator": f"`{kind}`",
                "Read as": f"`{campaign.posterior.readout.kind}`",
                "Variables": nodes,
                "Rows": f"{rows:,}",
                "First fit": f"{cold:.2f} s",
                "Round": f"{warm:.2f} s",
            }
        )
    return [Table(table)]


def acquisitions(scratch: Path) -> list[Table]:
    """Choosing an experiment.

    One choice after 2,000 rows of an ER-2 graph, with up to half the variables as targets.
    """
    warm_up()
    options = {"effect": {"target": "z0"}, "reach": {"values": {"z0": 5}}}
    rows: list[Row] = []
    for nodes in (10, 50):
        environment = world(FIRST_SEED, nodes=nodes, degree=2)
        campaign = lab(scratch, environment, thesis_data(environment, 2000)[0])
        rows.append({"Variables": nodes})
        for kind in ("random", "cover", "information_gain", "edge_entropy", "bald", "effect", "reach"):
            acquisition, rng = make_acquisition(kind, options.get(kind, {}), base_dir=scratch), np.random.default_rng(0)
            seconds, _ = timed(partial(choose, acquisition, campaign.posterior, campaign.space, rng=rng))
            rows[-1][f"`{kind}`"] = f"{seconds:.2f} s"
    return [Table(rows)]


def commands(scratch: Path) -> list[Table]:
    """Commands.

    Start-up and tracking are included. `tell` renews the report.
    """
    rows: dict[str, Row] = {}
    for nodes, count in [(5, 1000), (50, 12_000)]:
        environment, out = world(FIRST_SEED, nodes=nodes), scratch / f"lab-{nodes}"
        costs = {"`fit`": biols("fit", save(thesis_data(environment, count)[0], scratch / "data.npz"), "--out", out)}
        costs |= {"`ask`": biols("ask", out), "`ask` again": biols("ask", out), "`status`": biols("status", out)}
        values = Campaign.open(out).ask().values
        np.savez(scratch / "more.npz", x=environment.query(values, 0), values=values)
        costs |= {"`tell`": biols("tell", out, scratch / "more.npz"), "`report`": biols("report", out)}
        for name, cost in costs.items():
            rows.setdefault(name, {"Command": name})[f"{nodes} variables, {count:,} rows"] = str(cost)
    return [Table(list(rows.values()))]


def services(scratch: Path) -> list[Table]:
    """Ray and MLflow.

    Closed loops on 10 variables, ER-2. Both services start in side processes while the loop works.
    """
    warm_up()
    file = scratch / "campaign.toml"
    file.write_text('rounds = 30\n[environment]\nkind = "linear"\nnodes = 10\ndegree = 2\n')
    arms = ["--acquisition", "information_gain", "--acquisition", "cover", "--set", "rounds=10", "--seeds", 3]
    alone = {"environment.host": "local", "tracking.enabled": False}
    costs = {
        "30 rounds with neither": _loop_time(Campaign.create(scratch / "alone", file, changes=alone)),
        "30 rounds with both": _loop_time(Campaign.create(scratch / "served", file)),
        "`biols run` on a finished campaign": biols("run", "--out", scratch / "served"),
        "`biols compare`: 2 arms, 3 seeds, 10 rounds": biols("compare", file, *arms, "--out", scratch / "both"),
    }
    return [Table([{"What": what, "Time": str(cost)} for what, cost in costs.items()])]


def _loop_time(campaign: Campaign) -> str:
    ends: list[float] = []
    total, _ = timed(lambda: campaign.run(lambda row: ends.append(time.perf_counter())))
    return f"{total:.1f} s; the median round {np.median(np.diff(ends)):.3f} s"


def start(scratch: Path, *, nodes: int = 512) -> list[Table]:
    """Starting with many variables.

    A lab campaign with no data yet, and without tracking.
    """
    design = {"variables": [f"v{index}" for index in range(nodes)], "range": [-2, 2]}
    keys = "".join(f"design.{key} = {json.dumps(value)}\n" for key, value in design.items())
    (scratch / "campaign.toml").write_text(f"{keys}tracking.enabled = false\n", encoding="utf-8")
    first = biols("init", scratch / "campaign.toml", "--out", scratch / "lab")
    return [Table([{"Variables": nodes, "`init`": str(first), "The first `ask`": str(biols("ask", scratch / "lab"))}])]


def scale(scratch: Path, *, nodes: int = 100) -> list[Table]:
    """Many variables.

    A closed loop on an ER-1 graph behind ten columns a variable: 5 rounds of three rows a variable, with up to half the
    variables as targets. Memory is the peak of the process, and grows with the cube of the variables.
    """
    warm_up()
    environment = {"nodes": nodes, "readout_size": 10 * nodes, "host": "local"}
    config = {"seed": FIRST_SEED, "rounds": 5, "environment": environment, "design": {"samples": 3 * nodes}}
    campaign = Campaign.create(scratch / "large", config, outputs=False)
    campaign.run(lambda row: print(row, flush=True))
    truth = campaign.environment.truth.adjacency
    row: Row = {
        "Variables": nodes,
        "Edges": int(truth.sum()),
        "Final SHD": shd(campaign.posterior.edge_probabilities() > 0.5, truth),
        "Seconds of each round": ", ".join(f"{row['seconds']:.1f}" for row in campaign.rounds),
        "Memory": f"{peak_megabytes():,.0f} MB",
    }
    return [Table([row])]


PARTS = (fits, rounds, readouts, acquisitions, commands, services, start, scale)

if __name__ == "__main__":
    main(__file__, PARTS)
