"""Curved readouts.

The worlds are the [simulators](environments.md#built-in-simulators) of those names, with ER-1 graphs. The readouts were
developed on `mlp`, `spectrometer`, `chemistry` and `discs`, and on turning needles and photographs that pan, zoom and
change colour. **`sprite` was kept unseen until these runs.**
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from acquisition_campaigns import DEFAULT
from acquisition_savings import race, savings
from measuring import fresh_seeds, warm_up, world
from records import Row, Table
from rival_cnn import train_rival
from runner import main
from tallies import EdgeTally, share

from biols.agent.compare import compare
from biols.agent.compare.history import History
from biols.environments.sampling import random_experiments
from biols.inference import fit
from biols.metrics import expected_shd, mcc
from biols.settings import PosteriorSettings

PICTURES, VECTORS = {"discs": 6, "sprite": 6, "chemistry": 6}, {"mlp": 10, "spectrometer": 8}
BASELINES = ("random,strength=0.5", "random,strength=1", "cover")


def pictures(scratch: Path, *, seeds: range = fresh_seeds(10), kinds: Sequence[str] = (*PICTURES,)) -> list[Table]:
    """Pictures, beside a simple rival.

    6 variables, and 60 experiments of 100 rows. Each sets one variable, or from one to five, to values with a
    deviation of a quarter of the safe range. The rival is a three-layer convolutional network, regressed on the set
    values for 1,000 steps of 64 pictures, whose outputs biols then reads linearly. MCC is on fresh observational rows.
    Times are CPU seconds on one core: a cold fit of all but the last experiment, and then the round that adds it.
    """
    rows: list[Row] = []
    edges = EdgeTally()
    warm_up()
    for kind in kinds:
        for targets, most in (("Several", None), ("Single", 1)):
            numbers, readouts = [], Counter[str]()
            for seed in seeds:
                environment = world(seed, kind=kind, nodes=6)
                design = {"sets": 60, "rows": 100, "deviation": environment.limits[0].high / 2, "max_targets": most}
                data, truth = random_experiments(environment, **design, observational=0, seed=seed), environment.truth
                x, z = environment.observe(np.full((500, 6), np.nan), seed)
                started = time.process_time()
                earlier = fit(data.take(slice(-100)), seed=seed)
                middle = time.process_time()
                ours = fit(data, previous=earlier, seed=seed)
                times = middle - started, time.process_time() - middle
                read = train_rival(data, seed)
                theirs = fit(replace(data, x=read(data.x)), settings=PosteriorSettings(readout="linear"), seed=seed)
                matches = (mcc(np.nan_to_num(found), z) for found in (ours.latents(x), theirs.latents(read(x))))
                errors = (expected_shd(each.edge_probabilities(), truth.adjacency) for each in (ours, theirs))
                numbers.append((*matches, *errors, *times))
                readouts[ours.readout.kind] += 1
                edges.add(ours, environment)
                print(f"{kind}, {targets}, seed {seed}: {np.round(numbers[-1], 3).tolist()}", flush=True)
            match, their_match, error, their_error, cold, warm = np.transpose(numbers)
            rows.append(
                {
                    "World": f"`{kind}`",
                    "Targets": targets,
                    "MCC (lowest)": f"{match.mean():.3f} ({match.min():.3f})",
                    "E-SHD (highest)": f"{error.mean():.2f} ({error.max():.2f})",
                    "Rival's MCC": f"{their_match.mean():.3f}",
                    "Rival's E-SHD": f"{their_error.mean():.2f}",
                    "Read as": ", ".join(f"`{readout}` {count}" for readout, count in readouts.most_common()),
                    "Cold fit (longest)": f"{cold.mean():.1f} s ({cold.max():.1f})",
                    "Warm round (longest)": f"{warm.mean():.1f} s ({warm.max():.1f})",
                }
            )
    return [Table(rows), edges.summary()]


def vector_campaigns(scratch: Path, *, seeds: range = fresh_seeds(10)) -> list[Table]:
    """Campaigns behind curved vectors.

    10 rounds of 30 rows, on `mlp` with 10 variables and `spectrometer` with 8. [Savings](#rows-saved) are against
    `random` at the better of the strengths 0.5 and 1, and against `cover`. The other tables are of the default alone. A
    campaign would have stopped at its first round with `expected_errors` of at most 1.
    """
    return _campaigns(scratch, VECTORS, seeds, rounds=10, samples=30)


def picture_campaigns(scratch: Path, *, seeds: range = fresh_seeds(10)) -> list[Table]:
    """Campaigns behind pictures.

    The same with 6 variables, and 7 rounds of 50 rows.
    """
    return _campaigns(scratch, PICTURES, seeds, rounds=7, samples=50)


def two_levels(scratch: Path, *, seeds: range = fresh_seeds(10)) -> list[Table]:
    """Designs with two levels.

    Campaigns of `cover` that set nothing but the ends of the range: 5 rounds of 60 rows.
    """
    arm, histories = "cover,strength=ends", {}
    for kind, nodes in (VECTORS | {"discs": 6, "sprite": 6}).items():
        config = _config(kind, nodes, rounds=5, samples=60) | {"seed": seeds.start, "tracking": {"enabled": False}}
        histories[kind] = list(compare(config, [arm], len(seeds), scratch / kind).histories[arm].values())
    return _honesty(histories)


def _config(kind: str, nodes: int, *, rounds: int, samples: int) -> dict:
    environment = {"kind": kind, "nodes": nodes, "host": "local"}
    return {"rounds": rounds, "environment": environment, "design": {"samples": samples}}


def _campaigns(scratch: Path, kinds: dict[str, int], seeds: range, **size: int) -> list[Table]:
    rows, histories = [], {}
    for kind, nodes in kinds.items():
        comparison = race(scratch / kind, _config(kind, nodes, **size), seeds, BASELINES)
        rows.append({"World": f"`{kind}`"} | savings(comparison, 3))
        histories[kind] = list(comparison.histories[DEFAULT].values())
        print(Table(rows[-1:]), *_honesty({kind: histories[kind]}), sep="\n", flush=True)
    return [Table(rows), *_honesty(histories)]


def _honesty(histories: dict[str, list[History]]) -> list[Table]:
    rows: list[Row] = []
    pooled = EdgeTally()
    for kind, campaigns in histories.items():
        edges = EdgeTally()
        for history in campaigns:
            edges.add_rounds(history)
            pooled.add_rounds(history)
        stops = [[row for row in history["rounds"] if row["expected_errors"] <= 1][:1] for history in campaigns]
        errors = [row["eshd"] for stop in stops for row in stop]
        rows.append(
            {
                "World": f"`{kind}`",
                "Edges above 0.9, over all rounds": f"{len(edges.sure):,}",
                "Share that are real": share(edges.sure.sum(), len(edges.sure)),
                "Would have stopped": f"{len(errors)} of {len(campaigns)}",
                "Mean E-SHD then": f"{np.mean(errors):.2f}" if errors else "",
                "Final MCC": f"{np.mean([history['rounds'][-1]['mcc'] for history in campaigns]):.3f}",
            }
        )
    return [Table(rows), pooled.bins()]


PARTS = (pictures, vector_campaigns, picture_campaigns, two_levels)

if __name__ == "__main__":
    main(__file__, PARTS)
