"""A user's own network, from an edge list or from JSON."""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from biols.environments.settings import MAX_NODES
from biols.errors import InputError, suggestion
from biols.scm import SCM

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
    network = _read_json(path)
    try:
        SCM(network.names, network.weights, *np.ones((2, len(network.names))))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return network


def _read_json(path: Path) -> Network:
    """The format in which pgmpy ships bnlearn's Gaussian networks."""
    try:
        file = _GaussianNetwork.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the network {path}: {error}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            ": ".join(filter(None, [str(path), ".".join(map(str, problem["loc"])), problem["msg"]]))
        ) from None
    names = tuple(file.nodes)
    _check_names(path, names)
    if unmatched := sorted(set(names) ^ set(file.cpds)):
        raise InputError(f"{path}: {unmatched[0]!r} must be in both nodes and cpds.")
    position = {name: index for index, name in enumerate(names)}
    weights = np.zeros((len(names), len(names)))
    weighted = set()
    for target, distribution in file.cpds.items():
        for source, (weight,) in distribution.coefficients.items():
            if source == INTERCEPT:
                continue
            if source not in position:
                raise InputError(f"{path}: {target!r} has the unknown parent {source!r}. {suggestion(source, names)}")
            weights[position[source], position[target]] = weight
            weighted.add((source, target))
    if disputed := sorted(weighted ^ set(file.arcs)):
        raise InputError(f"{path}: the edge {' -> '.join(disputed[0])} must be in both arcs and coefficients.")
    noise = np.sqrt([file.cpds[name].variance[0] for name in names])
    intercept = np.array([file.cpds[name].coefficients.get(INTERCEPT, (0.0,))[0] for name in names])
    return Network(names, weights, noise, intercept)


def _check_names(path: Path, names: tuple[str, ...]) -> None:
    if not 2 <= len(names) <= MAX_NODES:
        raise InputError(f"{path} has {len(names)} variables; a network needs 2 to {MAX_NODES}.")
    seen = set()
    for name in names:
        if name.casefold() in seen:
            raise InputError(f"{path} names {name!r} twice; names match in any letter case.")
        seen.add(name.casefold())
