"""Whether rows told for an experiment add to, correct or repeat those that it already has."""

from dataclasses import replace

import numpy as np

from biols.agent.intake.likeness import Differences, Pairs, Profile, indices, probe_columns, resemble
from biols.agent.intake.rounding import Numbers
from biols.agent.intake.twins import Twins, edited_rows
from biols.agent.store.columns import Columns, only
from biols.dataset import Dataset, as_numbers, name_key
from biols.errors import InputError


def combine(held: Dataset, rows: Dataset, columns: Columns, *, asked: bool) -> tuple[Dataset, int]:
    """The held rows with corrections made and new rows added, and the number of corrections."""
    new, old = _profiles(rows, held, columns)
    twins = Twins.of(new, old)
    pairs, held = twins.pairs, columns.named(held).taking_covariates(columns.covariates)
    whole = rows = _keeping_covariates(rows, held, pairs)
    gains_pairs = (rows.pair != "").any() and (held.pair == "").all()
    held, rows = _in_common(held, rows)
    corrections = _corrections(rows, held, pairs)
    _refuse_ambiguous(new, old, twins, corrections, asked=asked)
    _refuse_fragments(new.rows, old.rows, corrections)
    if len(pairs) == len(held) and (whole.x.size > rows.x.size or (gains_pairs and len(rows) == len(held))):
        return whole, len(held)

    order = np.arange(len(held))
    ours, theirs = indices(corrections)
    order[theirs] = len(held) + ours
    added = [len(held) + row for row in range(len(rows)) if row not in pairs]
    both = _keeping_labels(Dataset.concatenate([held, rows]), len(held) + ours, theirs)
    return both.take(np.append(order, added).astype(np.int64)), len(corrections)


def is_same(held: Dataset, rows: Dataset, columns: Columns) -> bool:
    """Whether these are the same rows, in any order."""
    if len(held) != len(rows) or columns.in_use(held).x.shape != columns.in_use(rows).x.shape:
        return False
    new, old = _profiles(rows, held, columns)
    pairs = Twins.of(new, old).pairs
    is_equal = len(pairs) == len(held) and not _corrections(new.rows, old.rows, pairs)
    ours, theirs = (sorted(zip(side.prints, side.rows.covariates.tolist(), strict=True)) for side in (new, old))
    return is_equal or ours == theirs


def _profiles(rows: Dataset, held: Dataset, columns: Columns) -> tuple[Profile, Profile]:
    rows, held = columns.in_use(rows), columns.in_use(held)
    probes = probe_columns(rows, held)
    return Profile(rows, probes), Profile(held, probes)


def _in_common(held: Dataset, rows: Dataset) -> tuple[Dataset, Dataset]:
    """Either may lack a column that is not in use."""
    if held.columns is None or rows.columns is None or held.columns == rows.columns:
        return held, rows
    given = set(rows.columns)
    common = [column for column in held.columns if column in given]
    return only(held, common), only(rows, common)


def _corrections(new: Dataset, held: Dataset, pairs: Pairs) -> Pairs:
    """The pairs that differ by more than rounding. Set values count as rounded only beside a rounded readout."""
    rows, at = indices(pairs)
    ours, theirs = Numbers.of_readout(new.x), Numbers.of_readout(held.x)
    x = Differences.of(ours, rows, theirs, at)
    values = Differences.of(Numbers(new.values), rows, Numbers(held.values), at)
    is_rounded = (x.beyond_floats & ~x.beyond_new_digits).any()
    changed = x.beyond_new_digits | (values.beyond_new_digits if is_rounded else values.beyond_floats)
    changed |= x.in_gaps | values.in_gaps | (new.targets[rows] != held.targets[at]).any(axis=1)
    for cells, told in zip(new.covariates.T, held.with_covariates(new.covariate_names).covariates.T, strict=True):
        changed |= _covariate_differs(cells, rows, told, at) & (cells[rows] != "")
    return dict(zip(rows[changed].tolist(), at[changed].tolist(), strict=True))


def _covariate_differs(cells: np.ndarray, rows: np.ndarray, told: np.ndarray, at: np.ndarray) -> np.ndarray:
    ours, theirs = as_numbers(cells), as_numbers(told)
    if ours is None or theirs is None:
        paired = zip(cells[rows].tolist(), told[at].tolist(), strict=True)
        return np.array([name_key(cell) != name_key(old) for cell, old in paired], dtype=bool)
    if (np.nan_to_num(ours) % 1 == 0).all():  # whole numbers, as of a plate, are exact
        return ours[rows] != theirs[at]
    found = Differences.of(Numbers(ours[:, None]), rows, Numbers(theirs[:, None]), at)
    return found.in_gaps | found.beyond_new_digits


def _refuse_fragments(new: Dataset, held: Dataset, corrections: Pairs) -> None:
    """A correction replaces its row, so one that holds only the cells that were gaps would lose all the others."""
    rows, at = indices(corrections)
    if held.has_gaps and (apart := ~(np.isfinite(new.x[rows]) & np.isfinite(held.x[at])).any(axis=1)).any():
        raise InputError(
            f"Sample {str(new.sample[rows[apart][0]])!r} has numbers only where {str(held.experiment[0])!r} has gaps. "
            "A correction replaces the whole row, so give it with the numbers that were told before."
        )


def _refuse_ambiguous(new: Profile, held: Profile, twins: Twins, corrections: Pairs, *, asked: bool) -> None:
    id, pairs = str(held.rows.experiment[0]), twins.pairs
    is_remeasured = corrections and twins.by_id and not resemble(new, held, twins.by_id)
    if is_remeasured and not twins.by_numbers and (not asked or len(pairs) > len(held) / 2):
        raise InputError(
            f"{id!r} was already told, with wholly different results for these samples. If they replace those, "
            f"withdraw {id!r} first, or tell them in one file with its other rows. If they are a new measurement, "
            "give them another experiment label."
        )
    if twins.by_numbers and len(pairs) < min(len(new), len(held)) and not twins.ids_hold and not twins.by_id:
        raise InputError(
            f"These rows repeat {len(pairs)} of the {len(held)} rows of {id!r} and differ in the rest, "
            f"and no sample ids say which are corrections. To replace {id!r}, withdraw it first; "
            "to add to it, give only the new rows."
        )
    if edited := edited_rows(new, held, twins):
        raise InputError(
            f"{len(edited)} of these rows have most of their numbers in common with rows of {id!r}, and no sample "
            f"ids say whether they are corrections. To replace {id!r}, withdraw it and tell all its rows. "
            "If they are a new measurement, give them another experiment label."
        )


def _keeping_covariates(rows: Dataset, held: Dataset, pairs: Pairs) -> Dataset:
    """A covariate that is blank or absent in a row that is told again stays as it was."""
    given = set(map(name_key, rows.covariate_names))
    names = (*rows.covariate_names, *(name for name in held.covariate_names if name_key(name) not in given))
    cells, told = (side.with_covariates(names).covariates for side in (rows, held))
    ours, theirs = indices(pairs)
    earlier = np.full(cells.shape, "", dtype=told.dtype)
    earlier[ours] = told[theirs]
    return replace(rows, covariates=np.where(cells == "", earlier, cells), covariate_names=names)


def _keeping_labels(both: Dataset, corrections: np.ndarray, originals: np.ndarray) -> Dataset:
    """A corrected row keeps its id and its partner. A pair's number gets its suffix anew in each file."""
    sample, pair = both.sample.copy(), both.pair.copy()
    for new, old in zip(corrections.tolist(), originals.tolist(), strict=True):
        sample[new] = sample[new] or sample[old]
        number = pair[old].partition(":")[0]
        if not pair[new] or (number.isdigit() and number == pair[new].partition(":")[0]):
            pair[new] = pair[old]
    return replace(both, sample=sample, pair=pair)
