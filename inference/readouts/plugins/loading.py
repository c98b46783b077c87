"""From `posterior.readout` to a plug-in's class, and back to the very code that a stored posterior was fitted with."""

import hashlib
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path

from biols.errors import InputError
from biols.inference.readouts.contract import Readout
from biols.plugins import file_reference, load_plugin

GROUP = "biols.readouts"


def load_readout(name: str, *, built_in: Sequence[str] = ()) -> type[Readout]:
    """`name` is an entry point's or "file.py:Class". The `built_in` names serve to suggest one for a typing error."""
    return valid_class(load_plugin(name, builtins=dict.fromkeys(built_in, Readout), group=GROUP))


def valid_class(plugin: type) -> type[Readout]:
    name = plugin.__name__
    if not issubclass(plugin, Readout):
        raise InputError(f"The readout {name} must be a subclass of biols.inference.Readout.")
    if plugin.encode is Readout.encode:
        raise InputError(f"The readout {name} needs a method encode(self, x), which returns each row's features.")
    if hasattr(plugin, "fit") and plugin.learn is Readout.learn:
        raise InputError(f"{name}.fit would never be called. To learn from the rows, name it learn(self, x, done).")
    try:
        inspect.signature(plugin.__init__).bind(None)
    except TypeError as error:
        raise InputError(f"The readout {name} is made with no arguments, so its own need defaults: {error}.") from error
    return plugin


def anchored(name: str) -> tuple[str, str | None]:
    """The name with its file's absolute path, and that file's digest. An entry point has none."""
    reference = file_reference(name)
    return (name, None) if reference is None else (f"{reference[0]}:{reference[1]}", _digest(reference[0]))


def reload_readout(name: str, digest: str | None, files: Sequence[Path] | None) -> type[Readout]:
    """The class that `anchored` described, from the first of `files` that holds the same code, or else its own file."""
    reference = file_reference(name)
    if reference is None:
        return load_readout(name)
    path, class_name = reference
    for file in [path] if files is None else files:
        if _digest(file) == digest:
            if path.parent.is_dir() and str(path.parent) not in sys.path:
                sys.path.append(str(path.parent))  # a copy imports the modules beside the original
            return load_readout(f"{file}:{class_name}")
    raise InputError(
        f"This posterior was fitted with the readout {class_name} of {path}, and that file has "
        f"{'changed' if path.is_file() else 'gone'} since. Put it back as it was, or fit again."
    )


def _digest(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    except OSError:
        return None
