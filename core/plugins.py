"""Finding the class that a `kind` key names, and running its code."""

import hashlib
import importlib.metadata
import signal
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType

from biols.errors import InputError, suggestion


def load_plugin(kind: str, *, builtins: Mapping[str, type], group: str, base_dir: Path | str = ".") -> type:
    """The class for a built-in name, an entry point in `group`, or "file.py:Class", relative to `base_dir`."""
    if kind in builtins:
        return builtins[kind]
    reference = file_reference(kind, base_dir)
    found = _from_file(*reference) if reference else _from_entry_point(kind, group, builtins)
    if not isinstance(found, type):
        raise InputError(f"The plug-in {kind!r} must be a class, not a {type(found).__name__}.")
    return found


def file_reference(kind: str, base_dir: Path | str = ".") -> tuple[Path, str] | None:
    """The absolute path and class name in "file.py:Class"; None for any other kind."""
    if kind.endswith(".py"):
        raise InputError(f'Name the class in the plug-in file too, as in "{kind}:MyClass".')
    file, _, name = kind.rpartition(":")
    return ((Path(base_dir) / Path(file).expanduser()).resolve(), name) if file.endswith(".py") else None


@contextmanager
def refusing_exit() -> Iterator[None]:
    """Raise `InputError` for a plug-in's `sys.exit`, which would end unfinished work as if it had succeeded.

    An exit from a signal's handler goes through: it only interrupted the plug-in.
    """
    try:
        yield
    except SystemExit as ended:
        handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
        if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(ended.__traceback__)):
            raise
        call = f"sys.exit({'' if ended.code is None else repr(ended.code)})"
        raise InputError(f"A plug-in called {call} ({place_of(ended)}). It must return, or raise an error.") from ended


def place_of(error: BaseException) -> str:
    """Where the error arose; in the plug-in's own code, if it passed through any."""
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if not _is_library(frame)]
    frame, line = (own or frames)[-1]
    return f"{Path(frame.f_code.co_filename).name}, line {line}"


def _is_library(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in {"biols", "numpy", "scipy", "torch", *sys.stdlib_module_names}


def _from_entry_point(kind: str, group: str, builtins: Mapping[str, type]) -> object:
    installed = importlib.metadata.entry_points(group=group)
    if kind not in installed.names:
        known = [*builtins, *sorted(installed.names), "my_file.py:MyClass"]
        raise InputError(
            f"Unknown {group.removeprefix('biols.').removesuffix('s')} {kind!r}. {suggestion(kind, known)}"
        )
    try:
        with refusing_exit():
            return installed[kind].load()
    except Exception as error:
        raise InputError(f"The plug-in {kind!r} failed to load: {type(error).__name__}: {error}") from error


def _from_file(path: Path, name: str) -> object:
    module = _import_file(path)
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{path} has no class {name!r}. {suggestion(name, classes) if classes else ''}".strip())
    return getattr(module, name)


def _import_file(path: Path) -> ModuleType:
    """Run the file once per content, under a name that can shadow no other module."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the plug-in file {path}: {error.strerror}.") from error
    name = "biols_plugin_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # like a script, a plug-in may import the files beside it
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        with refusing_exit():
            exec(compile(source, path, "exec"), vars(module))  # cached bytecode would miss an edit within one second
    except Exception as error:
        del sys.modules[name]
        raise InputError(f"The plug-in file {path} failed to load: {type(error).__name__}: {error}") from error
    return module
