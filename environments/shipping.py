"""Copying objects, users' plug-ins among them, to processes that may not see their files."""

import pickle
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from biols.errors import InputError
from biols.plugins import refusing_exit


@refusing_exit()
def pack(item: object) -> bytes:
    """A pickle that carries the code of a user's class along."""
    import cloudpickle  # a loop that runs in process does without it

    modules = set(_user_modules(type(item)))
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(item)
    except Exception as error:
        raise InputError(
            f"{type(item).__name__} cannot be copied to Ray's workers: {error}. Open files, locks and connections "
            'inside its methods instead of keeping them, or set environment.host = "local".'
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@refusing_exit()
def unpack(packed: bytes) -> Any:
    return pickle.loads(packed)


def _user_modules(plugin: type) -> list[ModuleType]:
    """The loaded modules that sit beside a class or its bases, unless those are installed."""
    installed = [Path(sysconfig.get_path(key)) for key in ("stdlib", "purelib", "platlib")]
    files = [
        getattr(sys.modules.get(base.__module__), "__file__", None)
        for base in plugin.__mro__
        if base.__module__.partition(".")[0] != "biols"
    ]
    folders = {Path(file).parent for file in files if file and not any(map(Path(file).is_relative_to, installed))}
    if not folders:
        return []
    return [module for name, module in list(sys.modules.items()) if _lies_in(name, module, folders)]


def _lies_in(name: str, module: ModuleType, folders: set[Path]) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    package = name.partition(".")[0]
    if not isinstance(file, str) or not file.endswith(".py") or package == "biols" or module.__name__ != name:
        return False
    return any(Path(file).parent == folder or Path(file).is_relative_to(folder / package) for folder in folders)
