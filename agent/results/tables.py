"""A posterior as CSV results, and as the overview that `status` reads."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from biols.agent.results.hidden_causes import merged_findings
from biols.agent.store.record import Overview, Round
from biols.files import write_csv
from biols.findings import Finding, Verdict

if TYPE_CHECKING:
    from biols.inference import Posterior

ROUND_COLUMNS = ("round", "samples", "cost", "seconds", "expected_errors")
RULED_OUT = 0.1
SETTLED = 0.9


def write_results(directory: Path, posterior: "Posterior", rounds: Sequence[Round]) -> None:
    names = posterior.names
    numbers = np.stack([posterior.edge_probabilities(), *posterior.weight_intervals()], axis=-1).tolist()
    write_csv(
        directory / "edges.csv",
        ["source", "target", "probability", "weight", "weight_low", "weight_high"],
        ([names[i], names[j], *numbers[i][j]] for i, j in itertools.permutations(range(len(names)), 2)),
    )
    write_records(directory / "variables.csv", Verdict, posterior.verdicts)
    write_records(directory / "findings.csv", Finding, posterior.findings)
    write_rounds(directory / "rounds.csv", rounds)


def write_records(path: Path, kind: type, records: Iterable[object]) -> None:
    """A column for each field of a dataclass."""
    header = [field.name for field in fields(kind)]
    write_csv(path, header, map(attrgetter(*header), records))


def write_rounds(path: Path, rounds: Sequence[Mapping[str, object]], first: Sequence[str] = ()) -> None:
    """A column for each key that any round has."""
    columns = list(dict.fromkeys(itertools.chain(first, ROUND_COLUMNS, *rounds)))
    write_csv(path, columns, (map(row.get, columns) for row in rounds))


def overview(posterior: "Posterior") -> Overview:
    names, probabilities = posterior.names, posterior.edge_probabilities()
    edges = tuple((names[i], names[j], float(probabilities[i, j])) for i, j in np.argwhere(probabilities > RULED_OUT))
    findings = merged_findings(posterior)
    active: list[str] = []
    if responses := posterior.screen and posterior.screen.responses:
        ranking = responses.strength.argsort(descending=True, stable=True)
        active = [names[index] for index in ranking[responses.is_active[ranking]].tolist()]
    return Overview(
        edges=edges, verdicts=posterior.verdicts, checks=posterior.checks, findings=findings, active=tuple(active)
    )
