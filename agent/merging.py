"""Whether rows told for an experiment add to, correct or repeat those that it already has."""

import hashlib
from collections import Counter

import numpy as np

from biols.dataset import Dataset, name_key
from biols.errors import InputError


def combine(held: Dataset, rows: Dataset, *, asked: bool) -> tuple[Dataset, int]:
    """The held rows with corrections made and new rows added, and the number of corrections."""
    id = str(held.experiment[0])
    old_prints, new_prints = fingerprints(held), fingerprints(rows)
    old, new = Counter(old_prints), Counter(new_prints)
    if old == new and (rows.pair != "").any() and (held.pair == "").all():
        return rows, len(rows)

    old_keys, new_keys = _sample_keys(held), _sample_keys(rows)
    position = {key: at for at, key in enumerate(old_keys) if key}
    has_ids = bool(position) and all(new_keys)
    trust_ids = has_ids and _is_coarse(old, new)  # otherwise equal numbers are one row, whatever its id
    if new <= old and not (trust_ids and set(new_keys) - set(position)):
        return held, 0

    matched = {position[key]: row for row, key in enumerate(new_keys) if key in position}
    corrected = sum(old_prints[at] != new_prints[row] for at, row in matched.items())
    is_remeasured = corrected and not _resemble(held.x[list(matched)], rows.x[list(matched.values())])
    if is_remeasured and not old & new and (not asked or len(matched) > len(held) / 2):
        raise InputError(
            f"{id!r} was already told, with wholly different results for these samples. If they replace those, "
            f"withdraw {id!r} first. If they are a new measurement, give them another experiment label."
        )
    is_repeat = overlaps(old, new)
    if is_repeat and old - new and not has_ids and not matched:
        raise InputError(
            f"These rows repeat {(old & new).total()} of the {len(held)} rows of {id!r} and differ in the rest, "
            f"and no sample ids say which are corrections. To replace {id!r}, withdraw it first; "
            "to add to it, give only the new rows."
        )

    order = [len(held) + matched[at] if at in matched else at for at in range(len(held))]
    unclaimed = Counter(old_prints[at] for at in order if at < len(held) and not (trust_ids and old_keys[at]))
    for row, key in enumerate(new_keys):
        if key in position:
            continue
        if is_repeat and unclaimed[new_prints[row]]:
            unclaimed[new_prints[row]] -= 1
        else:
            order.append(len(held) + row)
    return Dataset.concatenate([held, rows]).take(order), corrected


def fingerprints(rows: Dataset) -> list[bytes]:
    """A digest of each row's numbers, whatever their dtype. Adding zero makes -0.0 equal 0.0."""
    settings = np.hstack([np.nan_to_num(rows.values), np.isnan(rows.values), rows.targets]) + 0.0
    return [
        hashlib.blake2b((x.astype(np.float64) + 0.0).tobytes() + setting.tobytes(), digest_size=16).digest()
        for x, setting in zip(rows.x, settings, strict=True)
    ]


def overlaps(old: Counter[bytes], new: Counter[bytes]) -> bool:
    """Whether the rows in common were told twice, rather than being equal by chance."""
    shared = old & new
    return bool(shared) and (shared in (old, new) or not _is_coarse(old, new))


def _is_coarse(old: Counter[bytes], new: Counter[bytes]) -> bool:
    """Readouts that repeat within one file, such as small counts, also agree between files by chance."""
    return max((old | new).values()) > 1


def _sample_keys(rows: Dataset) -> list[tuple[str, int] | None]:
    """Each row's id, and how often that id has come before, since a lab may measure one sample twice."""
    seen: Counter[str] = Counter()
    keys: list[tuple[str, int] | None] = []
    for sample in map(name_key, rows.sample.tolist()):
        keys.append((sample, seen[sample]) if sample else None)
        seen[sample] += 1
    return keys


def _resemble(old: np.ndarray, new: np.ndarray) -> bool:
    """A correction leaves most numbers as they were, and a second measurement does not. Zeros prove nothing."""
    informative = (old != 0) | (new != 0)
    return bool(2 * np.isclose(old, new, rtol=1e-6, atol=0)[informative].sum() >= informative.sum())
