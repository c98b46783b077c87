"""Screens.

The model and the acquisition were developed on the Papalexi screen and on `screen` worlds with lower seeds.
"""

from dataclasses import replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from acquisition_campaigns import DEFAULT
from acquisition_savings import race, savings
from measuring import biols, fresh_seeds
from records import Row, Table
from runner import main
from scipy import sparse
from tallies import EdgeTally

from biols.dataset import Dataset
from biols.files import read_data
from biols.inference import fit

PAPALEXI, QUANTILE = "screens/papalexi.h5ad", 1.645
KEYS = ("--set", "data.perturbation=gene", "--set", "tracking.enabled=false")


def papalexi(scratch: Path, *, data: Path, seeds: range = fresh_seeds(3)) -> list[Table]:
    """A real screen.

    Each seed holds out a random half of the cells. Errors are root mean square misses of that half's log fold changes,
    over the genes with a mean count above 0.05. Intervals are widened by that half's own standard errors. The last
    table leaves out one knock-out at a time, and predicts the other targets' genes from its own gene's fold change.
    """
    cells, rows = read_data(data / PAPALEXI, perturbation="gene"), list[Row]()
    is_counted = np.asarray(cells.x, float).mean(0) > 0.05
    for seed in seeds:
        order, n = np.random.default_rng(seed).permutation(len(cells)), len(cells)
        held, half, eighth = (cells.take(np.sort(i)) for i in (order[: n // 2], order[n // 2 :], order[-n // 8 :]))
        (seen, error), (mean, low, high) = _fold_changes(held), fit(eighth, seed=seed).responses()
        is_covered = np.abs(mean - seen) < np.hypot((high - low) / 2, QUANTILE * error)
        guesses = {
            "biols, from an eighth": mean,
            "Mean differences, from a half": _fold_changes(half)[0],
            "No change": 0,
        }
        shuffled = fit(replace(cells, values=cells.values[order], targets=cells.targets[order]), seed=seed)
        rows.append(
            {"Seed": str(seed)}
            | {name: f"{_rms((guess - seen)[:, is_counted]):.3f}" for name, guess in guesses.items()}
            | {"Within the 90% interval": f"{is_covered[:, is_counted].mean():.1%}"}
            | {"Edges above 0.9 with labels shuffled": str((shuffled.edge_probabilities() > 0.9).sum())}
        )
    whole: Row = {"`biols fit`, with its report": str(biols("fit", data / PAPALEXI, "--out", scratch / "fit", *KEYS))}
    return [Table([whole]), Table(rows), _left_out(cells)]


def replay(scratch: Path, *, data: Path, seeds: range = fresh_seeds(4)) -> list[Table]:
    """The same screen in replay.

    60 rounds of up to 48 cells. The saving is in the cells that reach the final `response_error` of `cover`, which
    gives every label an even share.
    """
    environment = {"kind": "replay", "data": str(data / PAPALEXI), "host": "local"}
    config = {"rounds": 60, "environment": environment, "data": {"perturbation": "gene"}, "design": {"samples": 48}}
    comparison = race(scratch, config, seeds, ["cover"])
    saving = comparison.saving(DEFAULT, "cover")
    ends = (f"{x:.1f}" if x else "never" for x in (saving.factor, saving.factor_low, saving.factor_high))
    finals = {f"Final error of `{arm}`": f"{comparison.curve(arm).error[0, -1]:.4f}" for arm in comparison.campaigns}
    return [Table([finals | {"Saving": "{} ({} to {})".format(*ends)}])]


def simulated(scratch: Path, *, seeds: range = fresh_seeds(4)) -> list[Table]:
    """Simulated knocks and doses.

    `knock` is the `screen` simulator with 20 genes and three hidden causes, for 30 rounds of 96 cells. `shift` and
    `log dose` are 8 observed variables, for 12 rounds of 96 rows, with doses from -20 to 20, or from 0.01 to 100. Pairs
    are allowed. The probabilities are those of every round of the default, under knocks.
    """
    hidden, observed = {"confounder": 1, "confounder_count": 3}, {"kind": "identity", "nodes": 8}
    cases = {
        "knock": (30, {"kind": "screen", "nodes": 20} | hidden, {}),
        "shift": (12, observed, {"action": "shift"}),
        "log dose": (12, observed, {"action": "shift", "scale": "log", "range": [0.01, 100]}),
    }
    rows, edges = list[Row](), EdgeTally()
    for name, (rounds, environment, design) in cases.items():
        config = {"rounds": rounds, "environment": environment | {"host": "local"}, "design": design}
        comparison = race(scratch / name, config, seeds, ["random", "cover"])
        rows.append({"Action": f"`{name}`"} | savings(comparison, 3))
        for history in comparison.histories[DEFAULT].values() if name == "knock" else ():
            edges.add_rounds(history)
    return [Table(rows), edges.bins()]


def large(scratch: Path, *, cells: int = 200_000, genes: int = 5000, targets: int = 300) -> list[Table]:
    """A large screen.

    `biols fit` on a sparse `.h5ad` file, report included. A knock lowers its own gene, and one other target's.
    """
    rng, parts = np.random.default_rng(1000), []
    rates, label = rng.lognormal(-2.6, 1, genes), rng.integers(-targets // 10, targets, cells).clip(-1)
    rates[:targets] = rng.lognormal(1, 0.5, targets)
    child = np.array([rng.integers(own + 1, targets + 1) for own in range(targets)])
    folds = np.ones((targets + 1, genes), np.float32)
    for own in reversed(range(targets)):
        folds[own] = folds[child[own]] ** (np.log(0.5) / np.log(0.25))
        folds[own, own] = 0.25
    for part in np.array_split(label, max(1, cells // 2000)):
        counts = rng.poisson(rates * folds[part] * rng.lognormal(0, 0.4, (len(part), 1)))
        parts.append(sparse.csr_matrix(counts, dtype=np.float32))
    names = np.array([*(f"g{index}" for index in range(genes)), "ctrl"])
    obs = pd.DataFrame({"gene": names[label]}, index=np.arange(cells).astype(str))
    x = sparse.vstack(parts)
    anndata.AnnData(x, obs, pd.DataFrame(index=names[:-1])).write_h5ad(scratch / "cells.h5ad")
    filled, parts, x = x.nnz / (cells * genes), [], None
    cost = biols("fit", scratch / "cells.h5ad", "--out", scratch / "fit", *KEYS)
    sure = pd.read_csv(scratch / "fit/edges.csv").query("probability > 0.9")
    real = {(names[own], names[other]) for own, other in enumerate(child) if other < targets}
    found = real.intersection(zip(sure.source, sure.target, strict=True))
    counted = {"True edges": str(len(real)), "Above 0.9": str(len(sure)), "Of those, true": str(len(found))}
    return [Table([{"Counts that are not zero": f"{filled:.0%}", "Time and memory": str(cost)} | counted])]


def _left_out(cells: Dataset) -> Table:
    (changes, errors), whole = _fold_changes(cells), fit(cells)
    column = np.array([cells.columns.index(name) if name in cells.columns else 0 for name in cells.names])
    seen, guessed, is_covered = [], [], []
    for own in np.flatnonzero(whole.identified):
        posterior, fall = fit(cells.take(~cells.targets[:, own])), changes[own, column[own]]
        others = np.setdiff1d(np.flatnonzero(posterior.identified), [own])
        mean, *ends = (each[own, others] * fall for each in posterior.total_effects())
        (low, high), change = np.sort(ends, axis=0), changes[own, column[others]]
        margin = QUANTILE * errors[own, column[others]]
        seen += change.tolist()
        guessed += mean.tolist()
        is_covered += ((low - margin < change) & (change < high + margin)).tolist()
    row: Row = {"Effects": str(len(seen)), "Error": f"{_rms(np.subtract(guessed, seen)):.3f}"}
    row |= {"Of no change": f"{_rms(np.array(seen)):.3f}", "Within the interval": f"{np.mean(is_covered):.0%}"}
    return Table([row])


def _fold_changes(cells: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """`(d, D)` plain log fold changes of each gene's share of the counts, and their standard errors."""
    x, is_control = np.asarray(cells.x, float), ~cells.targets.any(1)
    depth, share = x.sum(1), x.sum(0) / x.sum()
    totals, control_total = cells.targets.T @ depth[:, None], depth[is_control].sum()
    expected = x[is_control].sum(0) / control_total * totals
    dispersion = np.square(x - depth[:, None] * share).sum(0) / depth.sum()
    error = np.sqrt(dispersion * (1 / totals + 1 / control_total)) / share
    return np.log((cells.targets.T @ x + 0.5) / (expected + 0.5)), error


def _rms(numbers: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(numbers))))


PARTS = (papalexi, replay, simulated, large)

if __name__ == "__main__":
    main(__file__, PARTS)
