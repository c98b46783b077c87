"""What a campaign's config stands for: its variables, limits, plug-ins and device."""

import copy
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from biols.agent.config.attachments import with_copies
from biols.agent.config.keys import Config
from biols.agent.config.loading import load_config, split_path
from biols.agent.intake.sources import Source
from biols.agent.loop.scoring import Scorer
from biols.agent.loop.seeds import Stream, derive_seed
from biols.agent.loop.space import check_room, design_space, limits_seen
from biols.agent.store.columns import chosen
from biols.agent.store.folder import Store
from biols.agent.store.record import ExperimentRecord, Record
from biols.dataset import check_names, check_size, default_names, name_key
from biols.design import DesignSpace, Stock
from biols.environments import Environment, make_environment
from biols.environments.checker import check_declarations
from biols.environments.settings import SIMULATORS
from biols.environments.simulator import Simulator
from biols.errors import InputError
from biols.plugins import refusing_exit
from biols.prior_knowledge import check_prior
from biols.settings import PosteriorSettings

if TYPE_CHECKING:
    import torch

    from biols.acquisition import Acquisition
    from biols.inference import Posterior

_DEFINING = ("config", "copies", "objects", "declared")


@dataclass(frozen=True)
class Objects:
    """Plug-ins given as Python objects. A folder cannot keep them, so it notes their classes."""

    acquisition: "Acquisition | None" = None
    environment: Environment | None = None

    def classes(self) -> dict[str, str]:
        return {role: type(given).__name__ for role, given in vars(self).items() if given is not None}


class Setup:
    def __init__(self, store: Store, record: Record, objects: Objects) -> None:
        self._store, self._record, self._objects = store, record, objects
        self.config = load_config(record.config)
        self.space = design_space(self.config, record.names, record.declared, binding=record.binding)
        self._asked: dict[str, np.ndarray] = {}
        self.shared_posterior = lru_cache(maxsize=1)(self._named_posterior)

    def fits(self, record: Record) -> bool:
        return all(getattr(record, key) == getattr(self._record, key) for key in _DEFINING)

    def check(self) -> None:
        """Raise now whatever a later round would raise over the config."""
        check_room(self.readout_size(self._record), self.space.samples)
        check_prior(self.config.prior, self.space.names)
        self.device()
        self._check_readout()
        if self._objects.acquisition is not None or "acquisition" not in self._record.objects:
            with refusing_exit():
                self.acquisition().check(self.space)

    def readout_size(self, record: Record) -> int | None:
        """The numbers in a row, where they are known without running anything of the user's."""
        if record.told:
            return self._store.rows(record.told[0]).row_size
        settings, given = self.config.environment, self._objects.environment
        is_built_in = settings is not None and settings.kind in SIMULATORS and "environment" not in record.objects
        environment = self.environment if is_built_in else given
        if isinstance(environment, Simulator):
            return environment.project(np.zeros((1, len(record.names)))).size
        return None

    def device(self) -> "torch.device":
        from biols.inference import resolve_device

        return resolve_device(self.config.device)

    def acquisition(self) -> "Acquisition":
        """Made anew each time, so that it behaves the same after a resume."""
        from biols.acquisition import Acquisition, make_acquisition

        given = self._objects.acquisition
        if given is None:
            self._refuse_without_object("acquisition")
            settings = self._working_config().acquisition
            return make_acquisition(settings.kind, settings.options)
        if not isinstance(given, Acquisition):
            raise InputError(f"acquisition must be an instance of a biols.acquisition.Acquisition subclass: {given!r}.")
        return given

    @cached_property
    def environment(self) -> Environment | None:
        if self._objects.environment is None:
            self._refuse_without_object("environment")
        environment = _environment(self._working_config(), self._objects)
        if environment is not None and _names(self.config, environment) != self.space.names:
            raise InputError(f"The environment has the variables {environment.names}, not {self.space.names}.")
        if isinstance(environment, Simulator):
            environment.act(self.space.limits)
        return environment

    def space_left(self, record: Record) -> DesignSpace:
        """With what a replay has not handed out yet, among what the design allows."""
        if self.config.environment is None or self.config.environment.data is None:
            return self.space
        assert self.environment is not None and self.environment.stock is not None
        stock = self.environment.stock
        targets = ~np.isnan(stock.values)
        is_allowed = self.space.permits(targets) & (targets.sum(axis=1) <= self.space.max_targets)
        for limits, values in zip(self.space.limits, stock.values.T, strict=True):
            is_allowed &= np.isnan(values) | np.isclose(
                limits.snap(np.nan_to_num(values, nan=limits.low)), values, 1e-5, 0
            )
        asked = [self.asked_values(record, experiment) for experiment in record.asked]
        left = Stock(stock.values[is_allowed], stock.rows[is_allowed]).without(np.vstack([stock.values[:0], *asked]))
        return replace(self.space, stock=left)

    def asked_values(self, record: Record, experiment: ExperimentRecord) -> np.ndarray:
        assert experiment.proposal is not None
        if (file := experiment.proposal.file) not in self._asked:
            self._asked[file] = self._store.proposal(record, experiment).values
        return self._asked[file]

    @cached_property
    def columns(self) -> tuple[str, ...] | None:
        """The environment's readout columns, renamed along with its variables."""
        if self.environment is None or self.environment.columns is None:
            return None
        renamed = dict(zip(self.environment.names, self.space.names, strict=True))
        return tuple(renamed.get(column, column) for column in self.environment.columns)

    @cached_property
    def scorer(self) -> Scorer | None:
        is_absent = "environment" in self._record.objects and self._objects.environment is None
        if is_absent or self.environment is None:
            return None
        return Scorer(
            self._as_read(self.environment), derive_seed(self.config.seed, Stream.SCORE, 0), self.space.limits
        )

    def posterior(self, name: str) -> "Posterior":
        """Always from its stored bytes, so that an unbroken campaign computes exactly what a resumed one does."""
        from biols.inference import Posterior

        posterior = Posterior.from_bytes(self._store.load(name), self.device())
        if posterior.readout is not None:
            posterior.readout.base.look_for_code(self._readout_files())
        return posterior

    def posterior_settings(self) -> PosteriorSettings:
        return (self._working_config() if "posterior.readout" in self._record.copies else self.config).posterior

    def resolved_parameters(self) -> dict[str, str]:
        """What the config left to defaults or to Python objects."""
        sizes = {"design.max_targets": str(self.space.max_targets), "design.samples": str(self.space.samples)}
        return sizes | {f"{role}.kind": name for role, name in self._record.objects.items()}

    def _named_posterior(self, name: str) -> "Posterior":
        """One that was stored without the names of the readout's columns gets those of the data."""
        posterior = self.posterior(name)
        if posterior.columns or posterior.readout is None or posterior.readout.deviation().dim() > 1:
            return posterior
        return replace(posterior, columns=self._store.columns(self._store.read()) or None)

    def _as_read(self, environment: Environment) -> Environment:
        """The environment with only the readout columns that `[data]` leaves."""
        columns = self.columns or ()
        kept = np.isin(columns, chosen(columns, self.config.data))
        if kept.all():
            return environment

        def observe(*arguments: Any) -> tuple[np.ndarray, np.ndarray | None]:
            x, z = environment.observe(*arguments)
            return np.asarray(x)[:, kept], z

        narrowed = copy.copy(environment)
        vars(narrowed)["observe"] = observe
        return narrowed

    def _check_readout(self) -> None:
        from biols.inference.readouts.choice import plugin_class

        plugin_class(self.posterior_settings().readout)

    def _readout_files(self) -> list[Path]:
        """A readout plug-in's own file, and the folder's copy of the one that the posterior was fitted with."""
        named = split_path("posterior.readout", self.config.posterior.readout)
        return [named[0], self._store.directory / self._record.copies["posterior.readout"]] if named else []

    def _working_config(self) -> Config:
        return with_copies(self._store, self.config, self._record.copies)

    def _refuse_without_object(self, role: str) -> None:
        if name := self._record.objects.get(role):
            raise InputError(
                f"This campaign's {role} is a Python object, which its folder cannot keep. "
                f"Give it again: Campaign.open(directory, {role}={name}(...))."
            )


def first_record(config: Config, objects: Objects, sources: Sequence[Source] = ()) -> Record:
    """A new campaign. Its variables and their limits come from the environment, the config or the first data."""
    environment = _environment(config, objects)
    if environment is not None:
        names, declared = _names(config, environment), tuple(environment.limits)
    elif sources:
        names, declared = sources[0][1].names, limits_seen([data for _, data in sources])
    elif config.design.variables:
        names, declared = tuple(name.strip() for name in config.design.variables), None
    else:
        raise InputError('A campaign needs an [environment] or, for a lab, design.variables = ["a", "b", ...].')
    check_size(variables=len(names))
    check_names(names)
    if len(names) < 2:
        raise InputError(f"A graph needs two variables or more, and only {names[0]!r} was found. Set design.variables.")
    is_built_in = objects.environment is None and (config.environment is None or config.environment.kind in SIMULATORS)
    return Record(
        key=uuid.uuid4().hex,
        config=config.written(),
        objects=objects.classes(),
        names=names,
        declared=declared,
        binding=not is_built_in,
    ).owing(new_round=False, warm=False)


def _environment(config: Config, objects: Objects) -> Environment | None:
    if objects.environment is not None:
        check_declarations(objects.environment)
        return objects.environment
    if config.environment is None:
        return None
    return make_environment(config.environment, seed=config.seed, data=config.data.model_dump())


def _names(config: Config, environment: Environment) -> tuple[str, ...]:
    """`design.variables` may repeat an environment's names, or name the variables of one that has none."""
    own, given = tuple(environment.names), config.design.variables
    if given is None or set(map(name_key, given)) == set(map(name_key, own)):
        return own
    if own == default_names(len(given)):
        return given
    raise InputError(
        f"design.variables is {list(given)}, but the environment has the {len(own)} variables {list(own)}. "
        "Leave the key out."
    )
