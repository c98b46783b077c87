"""The rows that the default acquisition saves against `random`, `cover` and `bald`, and its calibration on the way.

The campaigns and the summary are those of `biols compare`, but the default stops once it has reached every baseline's
final error. Finished cells are kept in `--out`, and the tables cover all that match.
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np
from acquisition_campaigns import DEFAULT, Cell, final_round, parser, side_by_side

from biols.agent import Campaign
from biols.agent.compare.summary import Comparison, Saving

SIZES = ((10, 4), (20, 4), (10, 5), (20, 10), (10, 1), (20, 1), (50, 10))
GRID = [Cell("linear", nodes, degree, targets) for nodes, targets in SIZES for degree in (1, 2)]
OTHERS = [Cell("linear", 46, None, 10), Cell("mlp", 10, 1, 4), Cell("chemistry", 5, 1, 2)]
BINS = (0, 0.01, 0.1, 0.3, 0.7, 0.9, 0.99, 1)


def measure(cell: Cell, options: argparse.Namespace) -> dict:
    """Each arm's rounds by seed, and the default's calibration."""
    configs, arms = cell.configs(options), {}
    for kind in options.baselines:
        if kind == "bald":
            balds = [config | {"acquisition": {"kind": kind}} for config in configs]
            for campaigns in side_by_side(balds, batch_opening=options.batch_opening):
                arms[kind] = rounds_by_seed(campaigns)
        else:
            for strength in options.strengths:
                arms[f"{kind} {strength}"] = {c["seed"]: [final_round(c, kind, strength)] for c in configs}
    tally = np.zeros((3, len(BINS) - 1))
    for campaigns in side_by_side(configs, batch_opening=options.batch_opening):
        arms[DEFAULT] = rounds_by_seed(campaigns)
        tally += sum(map(tally_edges, campaigns))
        found = [saving(arms, kind) for kind in options.baselines]
        if all(one.factor_low if options.intervals else one.factor for one in found):
            break
    return {"arms": arms, "tally": tally.tolist()}


def rounds_by_seed(campaigns: list[Campaign]) -> dict[int, list[dict]]:
    """With the seconds that choosing each round's last experiment took."""
    return {
        campaign.config.seed: [
            row | {"choosing": seconds[row["round"]]}
            for seconds in [{experiment.round: experiment.proposal.seconds for experiment in campaign.experiments}]
            for row in campaign.rounds
        ]
        for campaign in campaigns
    }


def tally_edges(campaign: Campaign) -> np.ndarray:
    """For each bin of probability: the ordered pairs, the edges that were expected, and the true ones."""
    pairs = ~np.eye(len(campaign.space.names), dtype=bool)
    stated = campaign.posterior.edge_probabilities()[pairs].clip(0, 1)
    real = campaign.environment.truth.adjacency[pairs].astype(float)
    return np.array([np.histogram(stated, BINS, weights=weights)[0] for weights in (None, stated, real)])


def saving(arms: dict, kind: str) -> Saving:
    """Against the baseline at whichever strength leaves it the lowest mean error."""
    comparison = Comparison(arms, "eshd")
    return min((comparison.saving(DEFAULT, arm) for arm in arms if arm.split()[0] == kind), key=lambda one: one.goal)


def describe(name: str, arms: dict, baselines: list[str]) -> str:
    columns = [name, str(len(arms[DEFAULT]))]
    for one in (saving(arms, kind) for kind in baselines):
        interval = f" ({one.factor_low:.1f} to {one.factor_high:.1f})" if one.factor_low else ""
        columns += [f"{one.goal:.2g} ({one.baseline})", f"{one.factor:.1f}{interval}" if one.factor else "below 1"]
    stated, real = (Comparison(arms, metric).curve(DEFAULT).error[0] for metric in ("expected_errors", "eshd"))
    columns.append(f"{min(stated / real):.2f} to {max(stated / real):.2f}")
    if "bald" in baselines:
        times = ([row["choosing"] for run in arms[arm].values() for row in run[2:]] for arm in ("bald", DEFAULT))
        columns.append(f"bald takes {np.divide(*map(statistics.median, times)):.1f} times as long to choose")
    return f"| {' | '.join(columns)} |"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("cells", nargs="*", help="patterns such as 'linear-*-k4'; by default the linear grid")
    arguments.add_argument("--out", type=Path, default=Path("runs/savings"))
    arguments.add_argument("--baselines", nargs="+", default=["random", "cover"], choices=["random", "cover", "bald"])
    arguments.add_argument("--strengths", nargs="+", default=["ends", "1", "0.5", "0.25"])
    arguments.add_argument("--intervals", action="store_true", help="go on until each 95%% interval has a lower end")
    arguments.add_argument("--data", type=Path, help="holds networks/ecoli70.json, for linear-46-ecoli70-k10")
    options = arguments.parse_args()
    cells = [cell for cell in GRID + OTHERS if any(map(Path(cell.name).match, options.cells))]
    if options.cells and not cells:
        arguments.error(f"No cell matches. There are: {', '.join(cell.name for cell in GRID + OTHERS)}.")
    if not options.data and any(cell.degree is None for cell in cells):
        arguments.error("ECOLI70 needs --data.")
    options.out.mkdir(parents=True, exist_ok=True)

    headings = " | ".join(f"E-SHD of {kind} | Saving" for kind in options.baselines)
    print(f"| Cell | Seeds | {headings} | expected_errors / E-SHD |")
    results = []
    for cell in cells or GRID:
        file = options.out / f"{cell.name}-{'-'.join(options.baselines)}.json"
        if not file.exists():
            file.write_text(json.dumps(measure(cell, options)))
        results.append(json.loads(file.read_text()))
        print(describe(cell.name, results[-1]["arms"], options.baselines), flush=True)
    for kind in options.baselines:
        factors = [saving(result["arms"], kind).factor for result in results]
        mean = f"{statistics.geometric_mean(factors):.2f}" if all(factors) else "none, since a cell never got there"
        print(f"Geometric mean against {kind}: {mean}")
    for pairs, stated, real in np.sum([result["tally"] for result in results], axis=0).T:
        if pairs:
            print(f"stated {stated / pairs:.5f}, observed {real / pairs:.5f}, {pairs:.0f} pairs")


if __name__ == "__main__":
    main()
