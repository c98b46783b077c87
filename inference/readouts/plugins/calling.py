"""Calls into a plug-in. It gets copies of the rows, and a wrong answer raises an error that names the likely cause."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from biols.dataset import MAX_MAGNITUDE, MAX_NUMBERS, evenly
from biols.errors import InputError
from biols.inference.randomness import seeded
from biols.inference.readouts.contract import Readout, ReadoutData
from biols.inference.readouts.plugins.state import restore_state, state_of
from biols.plugins import place_of, refusing_exit

NUMBERS_AT_ONCE, NUMBERS_TO_LEARN_FROM = 2**22, 2**27
ROWS_COMPARED = 8


def learned(plugin: type[Readout], data: ReadoutData) -> Readout:
    """An instance that has learned from the rows under their seed, and was then stored and restored, as by a resume."""
    name, most = plugin.__name__, max(NUMBERS_TO_LEARN_FROM // data.x[0].numel(), 1)
    rows = evenly(torch.arange(len(data.x), device=data.device), most)
    with seeded(data.seed, data.device):
        learner = _made(plugin, data.device)
        if plugin.learn is not Readout.learn:
            with _explained(f"{name}.learn"), torch.enable_grad():
                learner.learn(data.x[rows].double(), data.done[rows])
    sample = evenly(data.x, ROWS_COMPARED)
    with seeded(data.seed, data.device):  # a lazy layer draws its weights in its first call
        expected = _encoded(learner.eval(), sample)
    instance = restored(plugin, state_of(learner), data.device)
    try:
        is_kept = agree(_encoded(instance, sample), expected)
    except _Failure:
        is_kept = False
    if not is_kept:
        raise InputError(
            f"{name}.encode gives other features once it has been stored, so a resumed campaign would differ. It must "
            "draw no random numbers and change nothing, and all that learn keeps must be tensors."
        )
    return instance


def restored(plugin: type[Readout], state: dict[str, Tensor], device: torch.device) -> Readout:
    with seeded(0, device):
        instance = _made(plugin, device)
    restore_state(instance, state)
    return instance.eval()


def encode(plugin: Readout, x: Tensor) -> Tensor:
    """`(n, ...)` features, with NaN for any that is not finite or too large to square."""
    what, size = f"{type(plugin).__name__}.encode", max(NUMBERS_AT_ONCE // math.prod(x.shape[1:]), 1)
    features = None
    for index, part in enumerate(x.split(size)):
        found = _encoded(plugin, part)
        if features is None:
            if len(x) * math.prod(found.shape[1:]) > MAX_NUMBERS:
                raise InputError(f"{what} gives {found[0].numel():,} features a row: over {MAX_NUMBERS:,} in all.")
            features = found.new_empty(len(x), *found.shape[1:])
        if found.shape[1:] != features.shape[1:]:
            shapes = f"{tuple(features.shape[1:])} for some rows and {tuple(found.shape[1:])} for others"
            raise InputError(f"{what} gives features of the shape {shapes}.")
        features[index * size : (index + 1) * size] = found.where(found.double().abs() <= MAX_MAGNITUDE, torch.nan)
    assert features is not None
    return features


def decode(plugin: Readout, features: Tensor, shape: list[int]) -> Tensor:
    what = f"{type(plugin).__name__}.decode"
    with _explained(what), torch.no_grad():
        x = _valid(what, plugin.decode(features), features)
    if math.prod(x.shape[1:]) != math.prod(shape):
        raise InputError(f"{what} must return rows of the shape {tuple(shape)}, not {tuple(x.shape[1:])}.")
    return x.double().reshape(len(x), *shape)


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether two tensors of features are the same, up to float32's rounding."""
    tolerance = 1e-5 * float(expected.double().abs().nan_to_num(0, 0, 0).mean())
    return found.shape == expected.shape and torch.allclose(found, expected, 1e-4, tolerance, equal_nan=True)


def _made(plugin: type[Readout], device: torch.device) -> Readout:
    with _explained(f"{plugin.__name__}.__init__"):
        instance = plugin()
    if not hasattr(instance, "training"):
        raise InputError(f"{plugin.__name__}.__init__ must call super().__init__() first.")
    return instance.to(device)


def _encoded(plugin: Readout, x: Tensor) -> Tensor:
    what = f"{type(plugin).__name__}.encode"
    with _explained(what), torch.no_grad():
        features = _valid(what, plugin.encode(x.to(torch.float64, copy=True)), x)
    if not math.prod(features.shape[1:]):
        raise InputError(f"{what} returned no features: the shape {tuple(features.shape)}.")
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    return features[:, None] if features.dim() == 1 else features


def _valid(what: str, returned: object, given: Tensor) -> Tensor:
    if not isinstance(returned, Tensor) or returned.is_complex():
        found = f"a tensor of {returned.dtype}" if isinstance(returned, Tensor) else type(returned).__name__
        raise InputError(f"{what} must return a torch tensor of real numbers, not {found}.")
    if returned.shape[:1] != given.shape[:1]:
        raise InputError(
            f"{what} was given {len(given)} rows, and returned the shape {tuple(returned.shape)}. Rows come first."
        )
    return returned.detach().to(given.device)


class _Failure(InputError):
    """A plug-in raised an error of its own."""


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        with refusing_exit():
            yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise _Failure(f"{what} failed ({place_of(error)}): {type(error).__name__}: {error}") from error
