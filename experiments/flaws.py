"""Imperfect experiments.

A bench world has 8 variables, about 12 edges of size 0.4 to 1.1, and noise deviations of 0.6 to 1.4. It is observed
directly, or behind 40 linear sensors; either way the readout's noise amounts to 0.05 of a unit of each variable. Its
data is 12 plates of 96 wells. Each plate after the first sets two variables to values from -4 to 4, all variables in
turn. The posterior is never told which [flaws](environments.md#what-labs-suffer-from) a world has, and a loop's reverse
edge counts as a true edge.

| Flaw | Strength |
|---|---|
| `hidden_causes` | Two, each of which moves three variables by their noise deviation |
| `loop` | One loop of two, with a gain of 0.5 |
| `drift` | Typically 1.5 noise deviations along each plate |
| `plates` | Offsets of half a column's deviation, and a gain that varies by 10% |
| `failed_wells` | 2% of the rows |
| `leaky_clamps` | Each holds 50 to 90% |
| `sensor_noise` | 0.5 of a unit of each variable |
| `off_target` | A quarter of the clamps add half of their value to another variable |
| `heavy_tails` | Student-t with 3 degrees of freedom |
| `bends` | Half of the edges saturate, have a threshold or are U-shaped |
| `missing_cells` | 5% of the cells |
| `detection_limit` | 1.5 deviations below each column's mean |
| `clamps_at_90` | Each holds 90% |

`--flaws` names other cases, with flaws joined by `+`.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bench_worlds import (
    CASES,
    FLAWS,
    READOUTS,
    WELLS,
    bench_settings,
    bench_world,
    check_cases,
    run_plates,
)
from measuring import fresh_seeds, lab, peak_megabytes, round_seconds, timed, warm_up
from records import Row, Table
from runner import main
from tallies import SURE, EdgeTally, FindingTally

from biols.agent import Campaign
from biols.environments.base import stream
from biols.environments.truth import true_adjacency
from biols.inference import fit
from biols.metrics import expected_shd

ALONE = ("none", *FLAWS)
TRIPLES = "three"
TRIPLES_A_SEED = 3
TOGETHER = "hidden_causes+loop+leaky_clamps"
ACQUISITIONS = ("information_gain", "random", "cover")
MOST_ROUNDS = 24


class Fitted(NamedTuple):
    error: float
    expected_errors: float
    case: str
    seed: int


def cells(scratch: Path, *, seeds: range = fresh_seeds(20), flaws: Sequence[str] = (*ALONE, TRIPLES)) -> list[Table]:
    """Fits under each flaw.

    A cell is one flaw and one readout. The cell `three` has three times as many worlds, each with its own random three
    of the first twelve flaws. Intervals are judged on true edges that are straight. A row left out is a true finding
    only if it is a failed well.
    """
    check_cases(set(flaws) - {TRIPLES})
    edges, findings, tables = EdgeTally(), FindingTally(), []
    for kind, described in READOUTS.items():
        rows: list[Row] = []
        for name in flaws:
            own, results = EdgeTally(), []
            for seed, case in _worlds(name, seeds):
                environment = bench_world(seed, kind, case)
                data, failed = run_plates(environment, seed)
                posterior = fit(data, seed=seed)
                error = expected_shd(posterior.edge_probabilities(), true_adjacency(environment))
                print(f"{kind}, {case}, seed {seed}: E-SHD {error:.2f}", flush=True)
                results.append(Fitted(error, posterior.expected_errors(), case, seed))
                own.add(posterior, environment)
                edges.add(posterior, environment)
                findings.add(posterior, environment, failed)
            rows.append(_cell(name, results, own))
        tables.append(Table(rows, f"{described.capitalize()}:"))
    return [*tables, edges.bins(caption="Over all cells:"), edges.summary(), findings.table()]


def _worlds(name: str, seeds: range) -> list[tuple[int, str]]:
    if name != TRIPLES:
        return [(seed, name) for seed in seeds]
    more = range(seeds.start, seeds.start + TRIPLES_A_SEED * len(seeds))
    return [(seed, "+".join(stream(seed, "triple").choice(list(FLAWS), 3, replace=False))) for seed in more]


def _cell(name: str, results: list[Fitted], edges: EdgeTally) -> Row:
    worst = max(results)
    return {
        "Flaw": f"`{name}`",
        "Worlds": len(results),
        "Mean E-SHD": f"{np.mean([result.error for result in results]):.2f}",
        "Mean `expected_errors`": f"{np.mean([result.expected_errors for result in results]):.2f}",
        f"False edges above {SURE}, in all": int((~edges.sure).sum()),
        "90% intervals cover": edges.coverage,
        "Worst E-SHD": f"{worst.error:.2f} (seed {worst.seed}{'' if worst.case == name else f', `{worst.case}`'})",
    }


def loops(
    scratch: Path, *, seeds: range = fresh_seeds(20), flaws: Sequence[str] = tuple(CASES), wells: int = WELLS
) -> list[Table]:
    """Closed loops under each flaw.

    Each round is a plate on which the acquisition sets up to two variables. A campaign stops at
    `stop.expected_errors = 1`, or else after 24 rounds; a star marks how many did not stop, whose rows understate what
    they need. Even seeds are behind the linear readout and odd ones observed directly. Figures are means.
    """
    check_cases(flaws)
    ends = {
        case: {
            acquisition: [_loop(scratch, seed, case, acquisition, wells) for seed in seeds]
            for acquisition in ACQUISITIONS
        }
        for case in flaws
    }
    rows = [_loop_row(f"`{case}`", arms) for case, arms in ends.items()]
    pooled = {acquisition: [end for arms in ends.values() for end in arms[acquisition]] for acquisition in ACQUISITIONS}
    return [Table([*rows, _loop_row("**All**", pooled)])]


def _loop(scratch: Path, seed: int, case: str, acquisition: str, wells: int) -> tuple[float, int, bool]:
    """The final E-SHD, the rows, and whether it ran out of rounds."""
    config = {
        "seed": seed,
        "rounds": MOST_ROUNDS,
        "environment": bench_settings(list(READOUTS)[seed % 2], case),
        "design": {"max_targets": 2, "samples": wells},
        "stop": {"expected_errors": 1},
        "acquisition": {"kind": acquisition},
    }
    campaign = Campaign.create(scratch / f"{case}-{acquisition}-{seed}", config, outputs=False)
    campaign.run()
    last = campaign.rounds[-1]
    print(f"{case}, {acquisition}, seed {seed}: E-SHD {last['eshd']:.2f} after {last['samples']} rows", flush=True)
    return last["eshd"], last["samples"], last["expected_errors"] > 1


def _loop_row(name: str, arms: dict[str, list[tuple[float, int, bool]]]) -> Row:
    row: Row = {"Flaw": name}
    for acquisition, ends in arms.items():
        errors, rows, unfinished = np.transpose(ends)
        star = f" (\\*{unfinished.sum():.0f})" if unfinished.any() else ""
        row[f"E-SHD of `{acquisition}`"] = f"{errors.mean():.2f}"
        row[f"Rows of `{acquisition}`"] = f"{rows.mean():,.0f}{star}"
    return row


def rounds(scratch: Path, *, seeds: range = fresh_seeds(1), flaws: Sequence[str] = (*ALONE, TOGETHER)) -> list[Table]:
    """A round with flaws.

    Bench worlds of 20 variables behind 100 sensors, whose plates set five variables each. After a first fit of the 12
    plates, a round is `tell` and the next `ask`, storage included: the median of five, and then over the worlds.
    """
    check_cases(flaws)
    warm_up()
    rows: list[Row] = []
    for case in flaws:
        numbers = []
        for seed in seeds:
            environment = bench_world(seed, "linear", case, nodes=20)
            campaign = lab(scratch, environment, run_plates(environment, seed)[0])
            seconds = round_seconds(campaign, environment)
            error = expected_shd(campaign.posterior.edge_probabilities(), true_adjacency(environment))
            numbers.append((campaign.rounds[0]["seconds"], seconds, error))
        cold, warm, error = np.median(numbers, axis=0)
        rows.append(
            {"Flaw": f"`{case}`", "First fit": f"{cold:.2f} s", "Round": f"{warm:.2f} s", "E-SHD": f"{error:.2f}"}
        )
    return [Table(rows)]


def large(
    scratch: Path, *, seeds: range = fresh_seeds(1), flaws: Sequence[str] = (TOGETHER,), nodes: int = 100
) -> list[Table]:
    """A large fit with flaws.

    A bench world of 100 variables behind 500 sensors, with 12 plates of 384 wells that set 25 variables each. Memory is
    the peak of the process so far.
    """
    check_cases(flaws)
    warm_up()
    rows: list[Row] = []
    for case in flaws:
        for seed in seeds:
            environment = bench_world(seed, "linear", case, nodes)
            seconds, posterior = timed(partial(fit, run_plates(environment, seed, wells=4 * WELLS)[0], seed=seed))
            truth = true_adjacency(environment)
            rows.append(
                {
                    "Flaw": f"`{case}`",
                    "Seed": seed,
                    "Edges": int(truth.sum()),
                    "E-SHD": f"{expected_shd(posterior.edge_probabilities(), truth):.2f}",
                    "`expected_errors`": f"{posterior.expected_errors():.2f}",
                    "Fit": f"{seconds:.1f} s",
                    "Memory": f"{peak_megabytes():,.0f} MB",
                }
            )
    return [Table(rows)]


PARTS = (cells, loops, rounds, large)

if __name__ == "__main__":
    main(__file__, PARTS)
