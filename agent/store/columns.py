"""Which columns are in use. `[data]` may leave out some that were told, and the store keeps those too."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from biols.agent.config.keys import DataSettings
from biols.dataset import Dataset, as_numbers, name_fits, name_key
from biols.errors import InputError, listed, suggestion

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Columns:
    told: tuple[str, ...] = ()
    """Those that any experiment in use has; none until rows with named columns are told."""
    dropped: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    """One that was told as a readout column is also among the dropped."""

    @classmethod
    def of(cls, told: Sequence[str], settings: DataSettings) -> Self:
        kept = set(chosen(told, settings))
        return cls(tuple(told), tuple(column for column in told if column not in kept), settings.covariates)

    @property
    def used(self) -> tuple[str, ...]:
        dropped = set(self.dropped)
        return tuple(column for column in self.told if column not in dropped) if dropped else self.told

    def named(self, rows: Dataset) -> Dataset:
        """An array without names has either all the columns that were told, or those in use."""
        if rows.columns is None:
            for columns in (self.told, self.used):
                if rows.x.shape[1:] == (len(columns),):
                    return replace(rows, columns=columns)
        return rows

    def lacking(self, rows: Dataset) -> list[str]:
        if rows.columns in (None, self.told):
            return []
        present = set(map(name_key, rows.columns or ()))
        return [column for column in self.used if name_key(column) not in present]

    def in_use(self, rows: Dataset) -> Dataset:
        """The rows as the model sees them. Rows with another readout are left as they are."""
        if not self.told or (not self.dropped and rows.columns in (None, self.told)):
            return rows.with_covariates(self.covariates)
        rows = self.named(rows).taking_covariates(self.covariates).with_covariates(self.covariates)
        return rows if rows.columns is None or self.lacking(rows) else only(rows, self.used)

    def to_store(self, rows: Dataset, settings: DataSettings) -> Dataset:
        """New rows with the columns in use, and with those of the dropped ones that they have."""
        rows = self.named(rows).taking_covariates(self.covariates)
        if rows.columns is None or rows.x.ndim != 2:
            return rows
        rows = self._with_told_covariates(rows)
        header = rows.columns or ()
        wanted = chosen(header, settings)
        if not self.told:
            return only(rows, wanted)
        told, present = set(map(name_key, self.told)), set(map(name_key, header))
        extra = [column for column in wanted if name_key(column) not in told]
        if different := self.lacking(rows) + extra:
            raise InputError(f"The readout columns differ from the campaign's in {different[:10]}.")
        return only(rows, [column for column in self.told if name_key(column) in present])

    def _with_told_covariates(self, rows: Dataset) -> Dataset:
        """A covariate that was once a readout column is stored as one too, so that it can become one again."""
        absent = set(map(name_key, self.dropped)).difference(map(name_key, rows.columns or ()))
        for name, cells in zip(rows.covariate_names, rows.covariates.T, strict=True):
            if name_key(name) in absent and (numbers := as_numbers(cells)) is not None:
                rows = replace(rows, x=np.column_stack([rows.x, numbers]), columns=(*(rows.columns or ()), name))
        return rows


def chosen(columns: Sequence[str], settings: DataSettings) -> Sequence[str]:
    """The readout columns that `[data]` leaves."""
    if not columns or not (settings.readout or settings.ignore or settings.covariates):
        return columns
    covariates = set(map(name_key, settings.covariates))
    wanted = [column for column in columns if not settings.readout or name_fits(column, settings.readout)]
    heeded = [column for column in wanted if not name_fits(column, settings.ignore)]
    if kept := [column for column in heeded if name_key(column) not in covariates]:
        return kept
    key = "covariates" if heeded else "ignore" if wanted else "readout"
    raise InputError(f"data.{key} = {list(getattr(settings, key))} leaves none of the readout: {listed(columns)}.")


def only(rows: Dataset, columns: Sequence[str]) -> Dataset:
    """The rows with just these of their columns, in this order and spelling."""
    position = {name_key(column): index for index, column in enumerate(rows.columns or ())}
    order = [position[name_key(column)] for column in columns]
    x = rows.x if order == list(range(len(position))) else rows.x.take(order, axis=1)
    return replace(rows, x=x, columns=tuple(columns))


def explain_change(old: DataSettings, new: DataSettings, told: Sequence[str]) -> None:
    """Say where a change cannot reach the stored rows. What `[data]` left out from the start was never stored."""

    def unmatched(patterns: Sequence[str], other: Sequence[str]) -> list[str]:
        return [one for one in patterns if one not in other and not any(name_fits(column, [one]) for column in told)]

    advice = "To add a column, start a campaign from the files with `biols fit`."
    if told and (absent := unmatched(new.readout, old.readout)):
        raise InputError(
            f"data.readout names {absent[0]!r}, which no told row has. {suggestion(absent[0], told)} {advice}"
        )
    for pattern in unmatched(new.ignore, old.ignore):
        log.warning("%r is none of the told readout columns, so only later files are read without it.", pattern)
    for pattern in unmatched(old.ignore, (*new.ignore, *new.covariates)):
        log.warning("%r does not come back: it was left out when the files were read. %s", pattern, advice)
    if old.readout and not new.readout:
        log.warning("Columns that data.readout left out when the files were read do not come back. %s", advice)
