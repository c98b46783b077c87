"""What posteriors stated, pooled over worlds and held against what was true."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from records import Row, Table

from biols.agent.compare.history import History
from biols.environments.simulator import Simulator
from biols.environments.truth import bent_edges, true_findings, true_weights
from biols.inference import Posterior

SURE = 0.9
ROW_LEFT_OUT = "row left out"
FIFTHS = (0, 0.2, 0.4, 0.6, 0.8, 1)


def share(count: float, total: float) -> str:
    return f"{count / total:.1%}" if total else ""


@dataclass
class EdgeTally:
    stated: list[float] = field(default_factory=list)
    real: list[bool] = field(default_factory=list)
    """These two have an entry for each ordered pair."""
    covered: list[bool] = field(default_factory=list)
    """For each true, straight edge that has an interval."""

    def add(self, posterior: Posterior, world: Simulator) -> None:
        weights, pairs = true_weights(world), ~np.eye(len(world.names), dtype=bool)
        _, low, high = posterior.weight_intervals()
        self.stated += posterior.edge_probabilities()[pairs].clip(0, 1).tolist()
        self.real += (weights != 0)[pairs].tolist()
        is_judged = (weights != 0) & ~bent_edges(world) & ~np.isnan(low)
        self.covered += ((low <= weights) & (weights <= high))[is_judged].tolist()

    def add_rounds(self, history: History) -> None:
        pairs = ~np.eye(len(history["names"]), dtype=bool)
        for probabilities in history["probabilities"]:
            self.stated += np.array(probabilities)[pairs].tolist()
            self.real += np.array(history["truth"])[pairs].tolist()

    @property
    def sure(self) -> np.ndarray:
        """Whether each edge stated above `SURE` is real."""
        return np.array(self.real)[np.array(self.stated) > SURE]

    @property
    def coverage(self) -> str:
        return share(sum(self.covered), len(self.covered))

    def bins(self, ends: Sequence[float] = FIFTHS, caption: str = "") -> Table:
        pairs, stated, real = (
            np.histogram(self.stated, ends, weights=weights)[0]
            for weights in (None, self.stated, np.array(self.real, dtype=float))
        )
        rows: list[Row] = [
            {
                "Stated probability": f"{ends[index]:g} to {ends[index + 1]:g}",
                "Mean stated": f"{stated[index] / pairs[index]:.4f}",
                "Share that are edges": f"{real[index] / pairs[index]:.4f}",
                "Ordered pairs": f"{pairs[index]:,}",
            }
            for index in np.flatnonzero(pairs)
        ]
        return Table(rows, caption)

    def summary(self) -> Table:
        def log_loss(probability: np.ndarray) -> float:
            return -np.log(np.where(self.real, probability, 1 - probability).clip(1e-6)).mean()

        row: Row = {
            f"Edges above {SURE}": f"{len(self.sure):,}",
            "Share that are real": share(self.sure.sum(), len(self.sure)),
            "Log-loss over the base rate's": f"{log_loss(np.array(self.stated)) / log_loss(np.mean(self.real)):.2f}",
            "True weights with an interval": f"{len(self.covered):,}",
            "Share within their 90% interval": self.coverage,
        }
        return Table([row])


@dataclass
class FindingTally:
    """Counts by kind."""

    stated: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)
    present: Counter[str] = field(default_factory=Counter)

    def add(self, posterior: Posterior, world: Simulator, failed_rows: Collection[int]) -> None:
        true = true_findings(world) | {(ROW_LEFT_OUT, row) for row in failed_rows}
        rows = iter(posterior.left_out)
        for finding in posterior.findings:
            claim = finding.kind, next(rows) if finding.kind == ROW_LEFT_OUT else finding.subject
            if finding.probability > SURE:
                self.stated[finding.kind] += 1
                self.right[finding.kind] += claim in true
        self.present.update(kind for kind, _ in true)

    def table(self) -> Table:
        """Failed wells are many and easy, so one total leaves them out."""
        kinds = sorted(self.stated | self.present)
        groups = {kind: [kind] for kind in kinds}
        groups |= {"**All but rows**": [kind for kind in kinds if kind != ROW_LEFT_OUT], "**All**": kinds}
        rows: list[Row] = []
        for name, group in groups.items():
            stated, right, present = (sum(of[kind] for kind in group) for of in (self.stated, self.right, self.present))
            rows.append(
                {
                    "Finding": name,
                    f"Stated above {SURE}": f"{stated:,}",
                    "Share that are true": share(right, stated),
                    "In the worlds": f"{present:,}",
                    "Share of those stated": share(right, present),
                }
            )
        return Table(rows)
