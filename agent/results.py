"""A posterior as CSV results, and as the findings that `status` reads."""

import itertools
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from biols.agent.record import Findings, Round
from biols.files import write_csv
from biols.findings import Verdict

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
    header = [field.name for field in fields(Verdict)]
    write_csv(directory / "variables.csv", header, map(attrgetter(*header), posterior.verdicts))
    columns = list(dict.fromkeys(itertools.chain(ROUND_COLUMNS, *rounds)))
    write_csv(directory / "rounds.csv", columns, ([row.get(column) for column in columns] for row in rounds))


def findings(posterior: "Posterior") -> Findings:
    names, probabilities = posterior.names, posterior.edge_probabilities()
    edges = tuple((names[i], names[j], float(probabilities[i, j])) for i, j in np.argwhere(probabilities > RULED_OUT))
    return Findings(edges=edges, verdicts=tuple(posterior.verdicts), checks=tuple(posterior.checks))
