"""Checks on what an acquisition is given and returns, with messages that name the likely cause."""

import reprlib
from contextlib import suppress

import numpy as np
import torch

from biols.design import Design, DesignSpace
from biols.errors import InputError
from biols.inference.forecasts.designs import Designs

FARTHEST_MEAN = 6
"""A Gaussian this many deviations outside the range has no value inside it."""


def valid_scores(name: str, scores: object, designs: Designs) -> torch.Tensor:
    """What `name.score` returned, as a `(c,)` float64 tensor that keeps its gradient."""
    if not isinstance(scores, torch.Tensor | np.ndarray | list | tuple | float | int | np.number):
        raise InputError(f"{name}.score returned {type(scores).__name__}, not an array. Is a return statement missing?")
    if not _holds_numbers(scores):
        raise InputError(f"{name}.score must return one real number for each design, not {reprlib.repr(scores)}.")
    if isinstance(scores, np.ndarray):
        scores = scores.astype(np.float64, order="C")  # torch refuses negative strides and warns of read-only arrays
    try:
        found = torch.as_tensor(scores, dtype=torch.float64, device=designs.mean.device)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}.score must return one real number for each design: {error}.") from error
    if found.shape != (len(designs),):
        causes = {0: "Was it summed over designs too?", 1: "Was it summed over designs instead of variables?"}
        cause = causes.get(found.ndim, "Sum or average over variables and draws.")
        raise InputError(f"{name}.score returned shape {tuple(found.shape)}; expected ({len(designs)},). {cause}")
    return found


def check_best_score(name: str, score: float, targets: np.ndarray) -> None:
    """The search ranks a NaN with infinity, so one look at its winner covers every score."""
    if score == -np.inf:
        raise InputError(f"{name}.score gave minus infinity to every design that was tried.")
    if score == np.inf:
        cause = "That is the design with no targets: is something divided by their number?"
        if targets.any():
            cause = "Look for 0/0 or log(0): deviation is 0 off the targets, and clamped_rows starts at 0."
        raise InputError(f"{name}.score returned NaN or infinity. {cause}")


def valid_design(name: str, design: object, space: DesignSpace) -> Design:
    """What `name.propose` returned, in numpy, with zeros off the targets."""
    if not isinstance(design, Design):
        raise InputError(f"{name}.propose returned {type(design).__name__}; expected Design(targets, mean, deviation).")
    arrays = {field: _numbers(name, field, getattr(design, field)) for field in ("targets", "mean", "deviation")}
    for field, array in arrays.items():
        if array.shape != (len(space.names),):
            raise InputError(
                f"{name}.propose returned {field} of shape {array.shape}; expected ({len(space.names)},): "
                "one entry for every variable, not only for the targets."
            )
    targets = arrays["targets"]
    if targets.dtype != bool:
        raise InputError(f"{name}.propose returned targets of type {targets.dtype}; expected booleans, not indices.")
    if targets.sum() > space.max_targets:
        raise InputError(f"{name}.propose chose {targets.sum()} targets, and max_targets is {space.max_targets}.")
    if not space.permits(targets[None])[0]:
        names = ", ".join(np.array(space.names)[targets]) or "no targets"
        raise InputError(f"{name}.propose chose {names}, which is excluded or not left: see space.permits.")
    mean, deviation = (np.where(targets, arrays[field], 0.0) for field in ("mean", "deviation"))
    for index in np.flatnonzero(targets):
        limits = space.limits[index]
        chosen = f"{name}.propose gave {space.names[index]!r} mean {mean[index]:g} and deviation {deviation[index]:g}"
        if not (np.isfinite(mean[index]) and 0 <= deviation[index] < np.inf):
            raise InputError(f"{chosen}; both must be finite, not NaN, and the deviation at least 0.")
        margin = FARTHEST_MEAN * deviation[index] + 1e-9 * max(abs(limits.low), abs(limits.high))
        if not limits.low - margin <= mean[index] <= limits.high + margin:
            raise InputError(
                f"{chosen}, outside its range [{limits.low:g}, {limits.high:g}]. Values are in the user's units: "
                "see space.low and space.high."
            )
    return Design(targets, mean, deviation, str(design.reason) or f"{name} proposed it.")


def _holds_numbers(given: object) -> bool:
    if isinstance(given, torch.Tensor):
        return not given.is_complex()
    if isinstance(given, list | tuple):
        return all(map(_holds_numbers, given))
    return np.asarray(given).dtype.kind in "buif"


def _numbers(name: str, field: str, given: object) -> np.ndarray:
    if _holds_numbers(given):
        with suppress(ValueError):  # lists of uneven lengths
            return np.array(given.tolist() if isinstance(given, torch.Tensor) else given)
    raise InputError(f"{name}.propose returned {field} = {reprlib.repr(given)}; expected a number for every variable.")
