"""Rows saved.

Every figure here comes from [`biols compare`](compare.md), which fits every round of every arm. An acquisition **saves
3x** if its mean E-SHD reaches a baseline's final mean E-SHD with a third of the rows. In brackets is the 95% bootstrap
interval, where "never" stands for resamples in which it does not get there. The last columns hold the whole curve's
mean E-SHD from the round in which every variable could have been set twice.

- **These are rough figures.** The baselines often end with a fraction of a wrong edge, so the race is for the last
  doubt about absent edges, and one or two worlds dominate each mean.
- **Savings have a ceiling.** Every strategy must first set each variable.
- **A baseline counts at the best of the strengths tried.**
- **Calibration** counts every ordered pair after every round of the default, so its counts overstate the evidence.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from acquisition_campaigns import DEFAULT, Cell
from measuring import fresh_seeds
from records import Row, Table
from runner import main
from tallies import EdgeTally

from biols.agent.compare import compare
from biols.agent.compare.summary import Comparison

SIZES = ((10, 1), (10, 4), (10, 5), (20, 1), (20, 4), (20, 10), (50, 10))
GRID = [Cell("linear", nodes, degree, targets) for nodes, targets in SIZES for degree in (1, 2)]
USUAL = ("*-10-*-k4",)
BINS = (0, 0.01, 0.1, 0.3, 0.7, 0.9, 0.99, 1)


def linear(scratch: Path, *, seeds: range = fresh_seeds(10), cells: Sequence[str] = USUAL) -> list[Table]:
    """Savings behind a linear readout.

    A cell is named by its simulator, variables, graph and `max_targets`. A round has nodes + 10 rows, and there are 10
    x nodes / `max_targets` rounds. The baselines set their targets to the ends of the range. `--cells '*'` runs the
    whole grid: 10 variables with 1, 4 or 5 targets, 20 with 1, 4 or 10, and 50 with 10, each on ER-1 and ER-2.
    """
    chosen = [cell for cell in GRID if any(map(Path(cell.name).match, cells))]
    if not chosen:
        raise SystemExit(f"No cell matches. There are: {', '.join(cell.name for cell in GRID)}.")
    return _cells(scratch, chosen, seeds, ["random", "cover"])


def bald(scratch: Path, *, seeds: range = fresh_seeds(5)) -> list[Table]:
    """Savings against `bald`.

    `bald` has the default's opening rounds and its search, and [takes longer](#choosing-an-experiment) to choose on
    large graphs.
    """
    return _cells(scratch, [Cell("linear", 10, 2, 4)], seeds, ["bald"])[:1]


def network(scratch: Path, *, data: Path, seeds: range = fresh_seeds(2)) -> list[Table]:
    """Savings on ECOLI70.

    Behind a linear readout, against `random` at the ends of the range.
    """
    return _cells(scratch, [Cell("linear", 46, None, 10)], seeds, ["random"], data)


def race(folder: Path, config: dict, seeds: range, baselines: Sequence[str]) -> Comparison:
    shared = {"seed": seeds.start, "tracking": {"enabled": False}}
    return compare(config | shared, [DEFAULT, *baselines], len(seeds), folder)


def savings(comparison: Comparison, opening: int) -> Row:
    """The first `opening` rounds are left out of the curves' means."""
    best: dict[str, str] = {}
    for arm in sorted(comparison.campaigns, key=lambda arm: comparison.curve(arm).error[0, -1]):
        best.setdefault(arm.partition(",")[0], arm)
    finals = {mean.arm: mean for mean in comparison.means() if mean.measure == "eshd"}
    row: Row = {"Final E-SHD": str(finals[DEFAULT])}
    for kind in sorted(best.keys() - {DEFAULT}, reverse=True):
        saving, strength = comparison.saving(DEFAULT, best[kind]), best[kind].partition("=")[2]
        factor, low, high = (
            f"{x:.1f}" if x else "never" for x in (saving.factor, saving.factor_low, saving.factor_high)
        )
        row[f"Of `{kind}`"] = f"{finals[best[kind]]}{strength and f', at {strength}'}"
        row[f"Saving against `{kind}`"] = f"{factor} ({low} to {high})" if comparison.seeds > 1 else factor
    for kind in (DEFAULT, *sorted(best.keys() - {DEFAULT}, reverse=True)):
        curve = comparison.curve(best[kind]).error[0]
        row["Curve" if kind == DEFAULT else f"Curve of `{kind}`"] = (
            f"{curve[min(opening, len(curve) - 1) :].mean():.2f}"
        )
    return row


def _cells(scratch: Path, cells: list[Cell], seeds: range, baselines: list[str], data: Path = Path()) -> list[Table]:
    rows, edges = [], EdgeTally()
    for cell in cells:
        comparison = race(scratch / cell.name, cell.configs(seeds, data)[0], seeds, baselines)
        rows.append({"Cell": f"`{cell.name}`"} | savings(comparison, math.ceil(2 * cell.nodes / cell.targets) - 1))
        for history in comparison.histories[DEFAULT].values():
            edges.add_rounds(history)
    return [Table(rows), edges.bins(BINS)]


PARTS = (linear, bald, network)

if __name__ == "__main__":
    main(__file__, PARTS)
