"""Rows saved.

An acquisition **saves 3x** if its mean E-SHD reaches a baseline's final mean E-SHD with a third of the rows. A round
has nodes + 10 rows, and a baseline gets 10 x nodes / `max_targets` rounds, with the same posterior and limits. The
campaigns and the summary are those of [`biols compare`](compare.md), but `random` and `cover` are fitted only at their
end, and the default stops once it has reached every baseline's error. Except in pictures, experiments 2 to nodes /
`max_targets` are asked for as one batch, which spares the slowest fits. A cell is named by its simulator, variables,
graph and `max_targets`.

- **These are rough figures.** On linear worlds the baselines end with a fraction of a wrong edge, so the race is for
  the last doubt about absent edges, and one or two worlds with a chance correlation dominate each mean. A 95% bootstrap
  interval is given where the run was long enough for it; `--intervals` goes on until it is.
- **Savings have a ceiling.** Every strategy must first set each variable, which takes a tenth of a baseline's rounds.
  After that, no value can be stronger than the ends of the range, which the baselines use too.
- **"Below 1"** means that the default had not reached the baseline's error by the baseline's last round.
- **A baseline counts at the best of the strengths tried.**
- **`expected_errors` over E-SHD** is the range of their means' ratio over the default's rounds. It nears 2 once the
  most probable graph is the true one, since either of two draws may then hold the wrong edge. One campaign can be
  further off.
- **Calibration** counts every ordered pair after every round of the default, so its counts overstate the evidence.
"""

import statistics
from collections.abc import Sequence
from pathlib import Path

from acquisition_campaigns import DEFAULT, Cell, final_round, side_by_side
from measuring import fresh_seeds
from records import Row, Table
from runner import main
from tallies import EdgeTally

from biols.agent import Campaign
from biols.agent.compare.summary import Comparison, Saving

SIZES = ((10, 1), (10, 4), (10, 5), (20, 1), (20, 4), (20, 10), (50, 10))
GRID = [Cell("linear", nodes, degree, targets) for nodes, targets in SIZES for degree in (1, 2)]
USUAL = ("*-10-*-k1", "*-10-*-k4", "*-20-*-k10")
BINS = (0, 0.01, 0.1, 0.3, 0.7, 0.9, 0.99, 1)

Arms = dict[str, dict[int, list[dict]]]
"""Rounds by arm and seed. A baseline's arm is its kind, followed by its strength if it has one."""


def linear(
    scratch: Path, *, seeds: range = fresh_seeds(10), cells: Sequence[str] = USUAL, intervals: bool = False
) -> list[Table]:
    """Savings behind a linear readout.

    The baselines set their targets to the ends of the range. `--cells '*'` runs the whole grid: 10 variables with 1, 4
    or 5 targets, 20 with 1, 4 or 10, and 50 with 10, each on ER-1 and ER-2.
    """
    chosen = [cell for cell in GRID if any(map(Path(cell.name).match, cells))]
    if not chosen:
        raise SystemExit(f"No cell matches. There are: {', '.join(cell.name for cell in GRID)}.")
    baselines, edges = ["random ends", "cover ends"], EdgeTally()
    results = {cell.name: _race(cell.configs(seeds), baselines, edges, intervals=intervals) for cell in chosen}
    mean: Row = {"Cell": "**Geometric mean**"}
    for kind in _kinds(baselines):
        factors = [_saving(arms, kind).factor for arms in results.values()]
        mean[f"Saving against `{kind}`"] = f"{statistics.geometric_mean(factors):.2f}" if all(factors) else "none"
    return [Table([*(_row(name, arms) for name, arms in results.items()), mean]), edges.bins(BINS)]


def bald(scratch: Path, *, seeds: range = fresh_seeds(5), intervals: bool = False) -> list[Table]:
    """Savings against `bald`.

    `bald` has the default's opening rounds and its search, and [takes longer](#choosing-an-experiment) to choose on
    large graphs.
    """
    cell = Cell("linear", 10, 2, 4)
    return [Table([_row(cell.name, _race(cell.configs(seeds), ["bald"], EdgeTally(), intervals=intervals))])]


def network(scratch: Path, *, data: Path, seeds: range = fresh_seeds(2), intervals: bool = False) -> list[Table]:
    """Savings on ECOLI70.

    Behind a linear readout, against `random` at the ends of the range.
    """
    return _alone(Cell("linear", 46, None, 10), seeds, ["random ends"], data, intervals=intervals)


def pictures(scratch: Path, *, seeds: range = fresh_seeds(5), intervals: bool = False) -> list[Table]:
    """Savings behind pictures.

    Against `random` at strengths of 1, 0.5 and 0.25.
    """
    return _alone(Cell("chemistry", 5, 1, 2), seeds, ["random 1", "random 0.5", "random 0.25"], intervals=intervals)


def curved(scratch: Path, *, seeds: range = fresh_seeds(2), intervals: bool = False) -> list[Table]:
    """Savings behind curved vectors.

    Against `random` at strengths of 0.5 and 0.25.
    """
    return _alone(Cell("mlp", 10, 1, 4), seeds, ["random 0.5", "random 0.25"], intervals=intervals)


def _alone(cell: Cell, seeds: range, baselines: list[str], data: Path = Path(), *, intervals: bool) -> list[Table]:
    edges = EdgeTally()
    arms = _race(cell.configs(seeds, data), baselines, edges, intervals=intervals)
    return [Table([_row(cell.name, arms)]), edges.bins(BINS)]


def _race(configs: list[dict], baselines: list[str], edges: EdgeTally, *, intervals: bool) -> Arms:
    """Run the baselines to their end and the default until it has caught up, adding its rounds to `edges`."""
    arms: Arms = {}
    batch_opening = configs[0]["environment"]["kind"] != "chemistry"
    for baseline in baselines:
        if baseline == "bald":
            balds = [config | {"acquisition": {"kind": baseline}} for config in configs]
            *_, last = map(_rounds_by_seed, side_by_side(balds, batch_opening=batch_opening))
            arms[baseline] = last
        else:
            arms[baseline] = {config["seed"]: [final_round(config, *baseline.split())] for config in configs}
    for campaigns in side_by_side(configs, batch_opening=batch_opening):
        arms[DEFAULT] = _rounds_by_seed(campaigns)
        for campaign in campaigns:
            edges.add(campaign.posterior, campaign.environment)
        savings = [_saving(arms, kind) for kind in _kinds(baselines)]
        if all(saving.factor_low if intervals else saving.factor for saving in savings):
            break
    return arms


def _rounds_by_seed(campaigns: list[Campaign]) -> dict[int, list[dict]]:
    return {campaign.config.seed: campaign.rounds for campaign in campaigns}


def _kinds(arms: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(arm.split()[0] for arm in arms if arm != DEFAULT))


def _saving(arms: Arms, kind: str) -> Saving:
    """Against the baseline at whichever strength leaves it the lowest mean error."""
    comparison = Comparison(arms, "eshd")
    return min((comparison.saving(DEFAULT, arm) for arm in arms if arm.split()[0] == kind), key=lambda one: one.goal)


def _row(name: str, arms: Arms) -> Row:
    row: Row = {"Cell": f"`{name}`"}
    for kind in _kinds(list(arms)):
        saving = _saving(arms, kind)
        strength = "".join(f" at {word}" for word in saving.baseline.split()[1:] if word != "ends")
        interval = f" ({saving.factor_low:.1f} to {saving.factor_high:.1f})" if saving.factor_low else ""
        row[f"Final E-SHD of `{kind}`"] = f"{saving.goal:.2g}{strength}"
        row[f"Saving against `{kind}`"] = f"{saving.factor:.1f}{interval}" if saving.factor else "below 1"
    stated, real = (Comparison(arms, metric).curve(DEFAULT).error[0] for metric in ("expected_errors", "eshd"))
    return row | {"`expected_errors` over E-SHD": f"{min(stated / real):.2f} to {max(stated / real):.2f}"}


PARTS = (linear, bald, network, pictures, curved)

if __name__ == "__main__":
    main(__file__, PARTS)
