"""Checks of an environment against its contract; each failure is an `InputError` that names the likely cause."""

import math

import numpy as np

from biols.dataset import check_names
from biols.design import Limits
from biols.environments.base import Block, Environment, split
from biols.environments.shipping import pack, unpack
from biols.errors import InputError
from biols.memory import SMALLER_QUERY, OutOfMemory, explaining_memory
from biols.plugins import place_of, refusing_exit
from biols.scm import SCM

ROWS = 7
REPLACE_NAN = (
    'A NaN in values means "left alone" and must be replaced, as in np.where(np.isnan(values), natural, values)'
)


@refusing_exit()
def check_environment(environment: Environment) -> None:
    """Query the environment with nothing set, and with each variable across its range. Raises on the first fault."""
    check_declarations(environment)
    name, d = type(environment).__name__, len(environment.names)
    unset = np.full((ROWS + (d == ROWS), d), np.nan)  # never square, so that a transposed answer shows

    def query(values: np.ndarray, seed: int = 1, world: Environment = environment) -> np.ndarray:
        return np.concatenate([run_block(world, block) for block in split(world, values, seed)])

    first = query(unset)
    if not _same(first, query(unset)):
        raise InputError(
            f"{name}.query gave two answers for the same values and seed. "
            "Draw all noise from np.random.default_rng(seed), and keep no state between calls."
        )
    if _same(first, query(unset, seed=2)):
        raise InputError(f"{name}.query gave the same rows for two seeds. Draw its noise from the seed it is given.")
    query(unset[:1])  # a squeeze() shows only with a single row
    responds = False
    for index, limits in enumerate(environment.limits):
        values = unset.copy()
        values[:, index] = limits.snap(np.linspace(limits.low, limits.high, len(values)))
        x = query(values)
        if x.shape != first.shape:
            raise InputError(
                f"{name}.query returned shape {x.shape} with {environment.names[index]!r} set, "
                f"but {first.shape} with nothing set. The readout must keep one shape."
            )
        if (np.isnan(first).all(axis=0) & ~np.isnan(x).any(axis=0)).any():
            raise InputError(
                f"{name}.query returned a column that is NaN unless {environment.names[index]!r} is set. {REPLACE_NAN}."
            )
        responds |= not _same(x, first)
    if not responds:
        raise InputError(f"{name}.query gave the same rows whichever variable was set. Does it read values?")
    if not _same(first, query(unset, world=unpack(pack(environment)))):
        raise InputError(f"A copy of {name} answers differently. Does copying it lose part of its state?")
    z = environment.observe(unset, 1)[1]
    if z is not None and (
        np.shape(z) != unset.shape or np.asarray(z).dtype.kind not in "buif" or not np.isfinite(z).all()
    ):
        raise InputError(f"{name}.observe must return finite latents of shape {unset.shape}, not {np.shape(z)}.")


@refusing_exit()
def check_declarations(environment: Environment) -> None:
    """Check the attributes, without a query."""
    name = type(environment).__name__
    if not isinstance(environment, Environment):
        raise InputError(f"Expected an instance of a biols.environments.Environment subclass, not a {name}.")
    names, limits = getattr(environment, "names", None), getattr(environment, "limits", None)
    if not isinstance(names, tuple | list) or len(names) < 2 or not all(isinstance(n, str) and n for n in names):
        raise InputError(f"{name}.names must be a tuple of at least two variable names, not {names!r}.")
    check_names(names)
    if not isinstance(limits, tuple | list) or [type(entry) for entry in limits] != [Limits] * len(names):
        raise InputError(f"{name}.limits must hold one biols.design.Limits(low, high) for each of {len(names)} names.")
    for variable, entry in zip(names, limits, strict=True):
        if not -math.inf < entry.low <= entry.high < math.inf:
            raise InputError(f"{name}.limits gives {variable!r} the range {entry.low} to {entry.high}.")
    truth = environment.truth
    if truth is not None and (not isinstance(truth, SCM) or truth.names != tuple(names)):
        raise InputError(f"{name}.truth must be None, or a biols.scm.SCM with the same names in the same order.")
    if not isinstance(environment.block_rows, int) or environment.block_rows < 1:
        raise InputError(f"{name}.block_rows must be a positive integer, not {environment.block_rows!r}.")


def run_block(environment: Environment, block: Block) -> np.ndarray:
    """The block's readouts, checked."""
    method, n = f"{type(environment).__name__}.query", len(block.values)
    try:
        with explaining_memory(SMALLER_QUERY), refusing_exit():
            answer = environment.query_block(block)
            x = np.asarray(answer)
    except OutOfMemory:
        raise
    except InputError as error:
        raise InputError(f"{method} failed: {error}") from error
    except Exception as error:
        raise InputError(f"{method} failed: {type(error).__name__}: {error} ({place_of(error)})") from error
    if x.dtype.kind not in "buif":
        raise InputError(f"{method} must return an array of numbers, not {type(answer).__name__} of type {x.dtype}.")
    if not 2 <= x.ndim <= 4 or len(x) != n or not x.size:
        raise InputError(
            f"{method} returned shape {x.shape} for {n} rows; expected ({n}, columns) "
            f"or ({n}, height, width, channels). Rows come first, one for each row of values."
        )
    if environment.columns is not None and x.shape[1:] != (len(environment.columns),):
        raise InputError(f"{method} returned shape {x.shape}, but columns names {len(environment.columns)} columns.")
    if (faulty := _faulty_rows(x, block.values)).any():
        row = block.values[faulty.argmax()]
        setting = ", ".join(f"{k} = {v:g}" for k, v in zip(environment.names, row, strict=True) if not np.isnan(v))
        raise InputError(
            f"{method} returned NaN or infinity with {setting or 'nothing'} set. {REPLACE_NAN}; "
            "if it is, the limits may be too wide."
        )
    return x


def _faulty_rows(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Pictures must be finite. Vectors may have gaps, unless those are plainly the NaN of `values` passed on."""
    if x.ndim > 2:
        return ~np.isfinite(x).reshape(len(x), -1).all(axis=1)
    missing = np.isnan(x)
    is_passed_on = len(x) >= ROWS and (missing.all() or np.array_equal(missing, np.isnan(values)))
    return missing.any(axis=1) & is_passed_on


def _same(x: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(x, other, equal_nan=True)
