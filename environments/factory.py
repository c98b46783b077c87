"""From the `[environment]` table to an environment."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from biols.environments.base import Environment
from biols.environments.checker import check_declarations
from biols.environments.chemistry import Chemistry
from biols.environments.replay import Replay
from biols.environments.scenes import Discs, Spectrometer, Sprite
from biols.environments.screen import Screen
from biols.environments.settings import EnvironmentSettings
from biols.environments.simulator import Simulator
from biols.environments.vectors import Identity, Linear, Mlp, Rotation
from biols.errors import InputError
from biols.plugins import load_plugin, refusing_exit

BUILTINS: dict[str, type[Simulator]] = {
    "identity": Identity,
    "rotation": Rotation,
    "linear": Linear,
    "mlp": Mlp,
    "spectrometer": Spectrometer,
    "screen": Screen,
    "chemistry": Chemistry,
    "discs": Discs,
    "sprite": Sprite,
}


def make_environment(
    settings: EnvironmentSettings, *, seed: int, base_dir: Path | str = ".", data: Mapping[str, Any] | None = None
) -> Environment:
    """The world that the settings and the seed describe; paths are relative to `base_dir`.

    `data` holds the keys of the `[data]` table, with which a replay reads its file.
    """
    if settings.data is not None:
        return Replay(base_dir / Path(settings.data).expanduser(), data or {}, seed=seed)
    if settings.kind in BUILTINS:
        return BUILTINS[settings.kind](settings, seed=seed, base_dir=base_dir)
    plugin = load_plugin(settings.kind, builtins=BUILTINS, group="biols.environments", base_dir=base_dir)
    if not issubclass(plugin, Environment):
        raise InputError(f"The environment {settings.kind!r} must subclass biols.environments.Environment.")
    if keys := settings.simulator_keys():
        raise InputError(f"environment.{keys[0]} is for built-in simulators; a plug-in reads environment.options.")
    seeded = {"seed": seed} if "seed" in inspect.signature(plugin).parameters else {}
    try:
        with refusing_exit():
            environment = plugin(**(seeded | settings.options))
    except Exception as error:
        raise InputError(f"Cannot make the environment {settings.kind!r}: {type(error).__name__}: {error}") from error
    check_declarations(environment)
    return environment
