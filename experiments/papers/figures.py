"""The papers' figures, as grids of cells."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cells import Cell, Size

BOTH = ("algorithm4", "default")
AUTOENCODERS = ("vae", "graph_vae")
ILCMS = ("ilcm", "ilcm_gt")
LOW_NOISE = (1.0, 2.0)
"""The range in the thesis author's code; the thesis itself has 1 to e^2."""
SETS = (40, 100, 200)
NODES = (10, 20, 30, 40, 50)
ROWS = (10, 100, 1000)
QUICK = {"nodes": 3, "sets": 4, "rows": 20}


@dataclass(frozen=True)
class Figure:
    title: str
    base: Cell
    axes: Mapping[str, Sequence[Any]]
    """Fields of `Cell` and their values. The first runs along x; `panel` splits the plot, and the rest are series."""
    panel: str | None = None
    metrics: tuple[str, ...] = ("eshd", "auroc", "weight_mse")
    pictures: bool = field(default=False, kw_only=True)

    def cells(self, size: Size, seeds: Sequence[int]) -> dict[tuple[Any, ...], Cell]:
        """By their values on the axes, followed by the seed; one world after another."""
        along = next(iter(self.axes))
        axes = {**self.axes, along: self.axes[along][-1:]} if size == "quick" else self.axes
        return {
            (*values, seed): self._cell(dict(zip(axes, values, strict=True)) | {"seed": seed, "size": size})
            for seed in seeds
            for values in itertools.product(*axes.values())
        }

    def _cell(self, changes: dict[str, Any]) -> Cell:
        if changes["method"] in ILCMS:  # the model has one target a pair, so the thesis's sets would be unfair to it
            changes = {"targets": "single"} | changes
        cell = replace(self.base, **changes)
        limits = QUICK if cell.size == "quick" else {}
        return replace(cell, **{key: min(getattr(cell, key), most) for key, most in limits.items()})


def _five_nodes(title: str, base: Cell, baselines: tuple[str, ...]) -> Figure:
    axes = {"degree": (1, 2), "method": (*baselines, "blind_oracle", *BOTH)}
    return Figure(f"Five nodes, {title}", base, axes, metrics=("eshd", "auroc"))


def _by_sets(title: str, kind: str, **series: Sequence[Any]) -> Figure:
    return Figure(title, Cell(kind=kind), {"sets": SETS, "nodes": (30, 50), "method": BOTH, **series}, "nodes")


def _scaling(title: str, **changes: Any) -> Figure:
    return Figure(f"Scaling, {title}", replace(Cell(sets=100), **changes), {"nodes": NODES, "method": BOTH})


def _slides(title: str, base: Cell, **axes: Sequence[Any]) -> Figure:
    return Figure(title, base, {**axes, "method": ("dpm_dag", "default")}, "method", ("auroc", "auprc"))


PICTURES = Cell(kind="chemistry", deviation=1)
OBSERVED = Cell(kind="identity", nodes=10, sets=0)

FIGURES = {
    "6.2": _five_nodes("SO(n) projection", Cell(kind="rotation"), AUTOENCODERS + ILCMS),
    "6.3": _five_nodes("linear projection", Cell(kind="linear"), AUTOENCODERS + ILCMS),
    "6.4": _five_nodes("nonlinear projection", Cell(kind="mlp"), AUTOENCODERS + ILCMS),
    "6.5": _five_nodes("50 x 50 pictures", PICTURES, AUTOENCODERS),
    "6.6": Figure("Unseen interventions", PICTURES, {"method": BOTH}, metrics=("picture_error",), pictures=True),
    "6.7": Figure(
        "Density, 20 nodes",
        Cell(nodes=20, sets=120),
        {"degree": (1, 2, 4), "kind": ("linear", "mlp"), "method": BOTH},
        "kind",
    ),
    "6.8": _by_sets("Intervention sets, linear projection", "linear"),
    "6.9": _by_sets("Intervention sets, nonlinear projection", "mlp"),
    "6.10": _by_sets("Single and multiple targets, linear projection", "linear", targets=("multi", "single")),
    "6.11": _by_sets("Gaussian and zero values, linear projection", "linear", deviation=(2, 0)),
    "6.12": _by_sets("Gaussian and zero values, nonlinear projection", "mlp", deviation=(2, 0)),
    "6.13": _scaling("multiple targets"),
    "6.14": _scaling("single targets", targets="single"),
    "6.15": _scaling("zero values", deviation=0),
    "6.16": _scaling("nonlinear projection", kind="mlp", sets=400),
    "run-times": Figure(
        "Run times, with 100 pairs a set",
        Cell(),
        {"nodes": (15, 20, 25, 30, 40, 50), "sets": (40, 60, 80, 100, 120), "method": ("epochs", "default")},
        metrics=("minutes",),
    ),
    "low-noise": Figure(
        "Five nodes, noise from 1 to 2",
        Cell(noise=LOW_NOISE),
        {"degree": (1, 2), "kind": ("rotation", "linear", "mlp"), "method": ("blind_oracle", *BOTH)},
        "kind",
        ("eshd", "auroc"),
    ),
    "ilcm-targets": Figure(
        "ILCM on single and multiple targets, five nodes, linear projection",
        Cell(),
        {"degree": (1, 2), "method": ILCMS, "targets": ("single", "multi")},
        metrics=("eshd", "auroc"),
    ),
    "edge-priors": _slides("Edge priors", OBSERVED, rows=ROWS, prior=("none", "edges 0.7", "edges 0.9", "edges 0.99")),
    "order-priors": _slides("Order priors", OBSERVED, rows=ROWS, prior=("favourable order", "none", "adverse order")),
    "carried-prior": _slides(
        "The posterior as the next prior, 25 rows a batch",
        replace(OBSERVED, rows=25),
        batches=(1, 2, 4),
        update=("refit", "carried", "latest"),
    ),
    "observed": Figure(
        "Ten variables, observed directly",
        Cell(kind="identity", nodes=10, sets=10, targets="single"),
        {"degree": (1, 2), "method": ("pc", "ges", "gies", "dp_dag", "dpm_dag", "default")},
        metrics=("shd", "auroc"),
    ),
}
