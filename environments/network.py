"""A user's own network, from an edge list or from JSON."""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from biols.dataset import MAX_VARIABLES, check_names, name_key
from biols.errors import InputError, suggestion
from biols.files import naming
from biols.scm import SCM

COLUMNS = ("source", "target", "weight")
INTERCEPT = "(Intercept)"


class Network(NamedTuple):
    names: tuple[str, ...]
    weights: np.ndarray
    noise: np.ndarray | None = None
    intercept: np.ndarray | None = None


class _Distribution(BaseModel):
    coefficients: dict[str, tuple[FiniteFloat]]
    variance: tuple[Annotated[FiniteFloat, Field(gt=0)]]


class _GaussianNetwork(BaseModel):
    nodes: list[str]
    arcs: list[tuple[str, str]]
    cpds: dict[str, _Distribution]


def read_network(path: Path) -> Network:
    with naming(path):
        network = _read_json(path) if path.suffix.lower() == ".json" else _read_edge_list(path)
        SCM(network.names, network.weights, *np.ones((2, len(network.names))))  # refuses a cycle
    return network


def _read_edge_list(path: Path) -> Network:
    """A table of `source`, `target` and `weight`. A weight of 0 adds its variables, but no edge."""
    from biols.files.tables import read_table  # pyarrow is slow to import

    table = read_table(path, lambda keys: set(COLUMNS) <= set(keys))
    keys = [name_key(name) for name in table.header]
    for column in COLUMNS:
        if keys.count(column) != 1:
            raise InputError(f"An edge list needs one column {column!r}, and its header is {list(table.header[:20])}.")
    source, target, weight = map(keys.index, COLUMNS)
    for end in (source, target):
        table.refuse(end, np.array(table.text(end)) == "", "should name a variable.")
    sizes = table.numbers(weight)
    table.refuse(weight, np.isnan(sizes), "should give the edge's weight.")
    spellings: dict[str, str] = {}
    edges = [
        [spellings.setdefault(name_key(name), name) for name in ends]
        for ends in zip(table.text(source), table.text(target), strict=True)
    ]
    names = tuple(spellings.values())
    _check_names(names)
    sources, targets = np.array([[names.index(name) for name in ends] for ends in edges]).T
    is_repeat = np.ones(len(table), dtype=bool)
    is_repeat[np.unique([sources, targets], axis=1, return_index=True)[1]] = False
    table.refuse(target, is_repeat, "already has an edge from this source.")
    weights = np.zeros((len(names), len(names)))
    weights[sources, targets] = sizes
    return Network(names, weights)


def _read_json(path: Path) -> Network:
    """The format in which pgmpy ships bnlearn's Gaussian networks."""
    try:
        file = _GaussianNetwork.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise InputError("JSON must be UTF-8 text. Save it with that encoding.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))) from None
    names = tuple(file.nodes)
    _check_names(names)
    if unmatched := sorted(set(names) ^ set(file.cpds)):
        raise InputError(f"{unmatched[0]!r} must be in both nodes and cpds.")
    position = {name: index for index, name in enumerate(names)}
    weights = np.zeros((len(names), len(names)))
    weighted = set()
    for target, distribution in file.cpds.items():
        for source, (weight,) in distribution.coefficients.items():
            if source == INTERCEPT:
                continue
            if source not in position:
                raise InputError(f"{target!r} has the unknown parent {source!r}. {suggestion(source, names)}")
            weights[position[source], position[target]] = weight
            weighted.add((source, target))
    if disputed := sorted(weighted ^ set(file.arcs)):
        raise InputError(f"The edge {' -> '.join(disputed[0])} must be in both arcs and coefficients.")
    noise = np.sqrt([file.cpds[name].variance[0] for name in names])
    intercept = np.array([file.cpds[name].coefficients.get(INTERCEPT, (0.0,))[0] for name in names])
    return Network(names, weights, noise, intercept)


def _check_names(names: tuple[str, ...]) -> None:
    if not 2 <= len(names) <= MAX_VARIABLES:
        raise InputError(f"A network needs 2 to {MAX_VARIABLES:,} variables, not {len(names):,}.")
    check_names(names)
