"""From the `[acquisition]` table of a campaign file to an object."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from biols.acquisition.contract import Acquisition
from biols.acquisition.strategies.bald import Bald
from biols.acquisition.strategies.baselines import Cover, Random
from biols.acquisition.strategies.edge_entropy import EdgeEntropy
from biols.acquisition.strategies.effect import Effect
from biols.acquisition.strategies.information_gain import InformationGain
from biols.acquisition.strategies.reach import Reach
from biols.errors import InputError, suggestion
from biols.plugins import load_plugin, refusing_exit

BUILTINS: dict[str, type[Acquisition]] = {
    "information_gain": InformationGain,
    "random": Random,
    "cover": Cover,
    "edge_entropy": EdgeEntropy,
    "bald": Bald,
    "effect": Effect,
    "reach": Reach,
}


def make_acquisition(kind: str, options: Mapping[str, Any] | None = None, *, base_dir: Path = Path()) -> Acquisition:
    """`kind` is a built-in's name, an entry point's, or "file.py:Class" relative to `base_dir`."""
    plugin = load_plugin(kind, builtins=BUILTINS, group="biols.acquisitions", base_dir=base_dir)
    if not issubclass(plugin, Acquisition):
        raise InputError(f"The acquisition {kind!r} must be a subclass of biols.acquisition.Acquisition.")
    options = options or {}
    signature = inspect.signature(plugin)
    try:
        signature.bind(**options)
    except TypeError as error:
        unknown = [option for option in options if option not in signature.parameters]
        if not unknown:
            raise InputError(f"acquisition.options for {kind!r}: {error}.") from error
        hint = suggestion(unknown[0], signature.parameters) if signature.parameters else "It takes none."
        raise InputError(f"The acquisition {kind!r} has no option {unknown[0]!r}. {hint}") from error
    try:
        with refusing_exit():
            return plugin(**options)
    except ValidationError as error:
        problems = error.errors()
        option = problems[0]["loc"][0]
        expected = "; or ".join(problem["msg"].lower() for problem in problems if problem["loc"][0] == option)
        raise InputError(f"acquisition.options.{option} is {options.get(str(option))!r}: {expected}.") from error
