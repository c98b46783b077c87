"""Time and memory of every feature. `python experiments/speed.py [PART...]`; run it on an idle machine."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measuring import (
    FIRST_SEED,
    biols,
    lab,
    parts_parser,
    peak_megabytes,
    round_seconds,
    save,
    thesis_data,
    timed,
    world,
)
from speed_of_files import files, pictures

from biols.acquisition import choose, make_acquisition
from biols.agent import Campaign
from biols.inference import fit
from biols.metrics import shd


def fits(scratch: Path) -> None:
    """A cold fit from the raw readout, on 12,000 rows: the median time and the worst SHD of five seeds."""
    for nodes, degree in [(20, 1), (20, 2), (30, 1), (30, 2), (50, 1)]:
        environment = world(FIRST_SEED, nodes=nodes, degree=degree)
        data, _ = thesis_data(environment, 12_000)
        times, posteriors = zip(*(timed(partial(fit, data, seed=seed)) for seed in range(5)), strict=True)
        errors = max(shd(posterior.edge_probabilities() > 0.5, environment.truth.adjacency) for posterior in posteriors)
        print(f"{nodes} nodes, ER-{degree}: {np.median(times):.2f} s; SHD {errors}", flush=True)
        if nodes == 30:
            path = save(data, scratch / "data.npz")
            _, cost, _ = sorted(biols("fit", path, "--out", scratch / f"fit-{degree}-{run}") for run in range(3))
            print(f"  the whole command: {cost}", flush=True)


def rounds(scratch: Path) -> None:
    """A round at 20 nodes, ER-2, as the rows and the readout grow."""
    for rows, size in [(2000, 100), (10_000, 100), (100_000, 100), (2000, 1000)]:
        environment = world(FIRST_SEED, nodes=20, degree=2, readout_size=size)
        data, _ = thesis_data(environment, rows)
        seconds = round_seconds(lab(scratch, environment, data), environment, rounds=15)
        print(f"{rows} rows of {size} columns: {seconds:.2f} s a round", flush=True)


def readouts(scratch: Path) -> None:
    """A cold fit, and then a whole round, on ER-2 graphs."""
    cases = [(kind, 5, 4000) for kind in ("identity", "rotation", "linear", "mlp", "chemistry")]
    for kind, nodes, rows in [*cases, ("mlp", 20, 12_000), ("chemistry", 10, 8000)]:
        environment = world(FIRST_SEED, kind=kind, nodes=nodes, degree=2)
        data, _ = thesis_data(environment, rows, 1 if kind == "chemistry" else 2, sets=rows // 200)
        campaign = lab(scratch, environment, data, readout=kind if kind == "identity" else "auto")
        cold, warm = campaign.rounds[0]["seconds"], round_seconds(campaign, environment)
        print(
            f"{kind}, {nodes} nodes, {rows} rows, read as {campaign.posterior.readout.kind}: "
            f"cold {cold:.2f} s, round {warm:.2f} s, ratio {warm / cold:.2f}",
            flush=True,
        )


def acquisitions(scratch: Path) -> None:
    """Choosing one experiment, with up to half the variables as targets."""
    options = {"effect": {"target": "z0"}, "reach": {"values": {"z0": 5}}}
    for nodes in (10, 50):
        environment = world(FIRST_SEED, nodes=nodes, degree=2)
        campaign = lab(scratch, environment, thesis_data(environment, 2000)[0])
        posterior, times = campaign.posterior, []
        for kind in ("random", "cover", "information_gain", "edge_entropy", "bald", "effect", "reach"):
            acquisition = make_acquisition(kind, options.get(kind, {}), base_dir=scratch)
            started = time.perf_counter()
            choose(acquisition, posterior, campaign.space, rng=np.random.default_rng(0))
            times.append(f"{kind} {time.perf_counter() - started:.2f} s")
        print(f"{nodes} nodes: {', '.join(times)}", flush=True)


def commands(scratch: Path) -> None:
    """Each command, start-up and tracking included."""
    print(f"--help: {biols('--help')}")
    for nodes, rows in [(5, 1000), (50, 12_000)]:
        environment, out = world(FIRST_SEED, nodes=nodes), scratch / f"lab-{nodes}"
        costs = {"fit": biols("fit", save(thesis_data(environment, rows)[0], scratch / "data.npz"), "--out", out)}
        costs |= {"ask": biols("ask", out), "ask again": biols("ask", out), "status": biols("status", out)}
        values = Campaign.open(out).ask().values
        np.savez(scratch / "more.npz", x=environment.query(values, 0), values=values)
        costs |= {"tell": biols("tell", out, scratch / "more.npz"), "report": biols("report", out)}
        print(f"{nodes} nodes, {rows} rows: " + "; ".join(f"{name} {cost}" for name, cost in costs.items()), flush=True)


def services(scratch: Path) -> None:
    """Thirty rounds at 10 nodes, with and without Ray and MLflow; then resuming, and `compare`."""
    (scratch / "campaign.toml").write_text('rounds = 30\n[environment]\nkind = "linear"\nnodes = 10\ndegree = 2\n')
    for name, changes in {"alone": {"environment.host": "local", "tracking.enabled": False}, "served": {}}.items():
        ends: list[float] = []
        campaign = Campaign.create(scratch / name, scratch / "campaign.toml", changes=changes)
        total, _ = timed(
            lambda campaign=campaign, ends=ends: campaign.run(lambda row: ends.append(time.perf_counter()))
        )
        print(f"{name}: {total:.1f} s in all, {np.median(np.diff(ends)):.3f} s a round", flush=True)
    print(f"resuming a finished run: {biols('run', '--out', scratch / 'served')}")
    arms = ["--acquisition", "information_gain", "--acquisition", "cover", "--set", "rounds=10"]
    cost = biols("compare", scratch / "campaign.toml", *arms, "--seeds", 3, "--out", scratch / "both")
    print(f"compare, 2 arms x 3 seeds x 10 rounds: {cost}")


def scale(scratch: Path) -> None:
    """A closed loop at 200 nodes, ER-1, behind 2,000 columns: 5 rounds of 600 rows with up to 100 targets."""
    environment = {"nodes": 200, "readout_size": 2000, "host": "local"}
    config = {"seed": FIRST_SEED, "rounds": 5, "environment": environment, "design": {"samples": 600}}
    campaign = Campaign.create(scratch / "large", config, outputs=False)
    seconds, _ = timed(lambda: campaign.run(lambda row: print(f"  {row}", flush=True)))
    truth = campaign.environment.truth.adjacency
    errors = shd(campaign.posterior.edge_probabilities() > 0.5, truth)
    print(f"SHD {errors} on {truth.sum()} edges; {seconds:.0f} s")


if __name__ == "__main__":
    usual = [fits, rounds, readouts, acquisitions, files, commands, services]
    chosen = parts_parser(__doc__, usual, [pictures, scale]).parse_args().parts
    fit(thesis_data(world(0, kind="mlp", nodes=3), 400)[0])  # imports are timed by the commands alone
    for part in chosen:
        print(f"\n{part.__doc__}")
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
        print(f"(peak memory of this process so far: {peak_megabytes():.0f} MB)")
