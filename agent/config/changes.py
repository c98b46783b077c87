"""Which changes to its config a campaign takes."""

import json
from collections.abc import Iterable, Iterator, Mapping

from biols.agent.config.attachments import is_same_file
from biols.agent.config.keys import Config
from biols.agent.config.loading import PATH_KEYS
from biols.environments.settings import HOSTING_KEYS
from biols.errors import InputError

HOSTING = tuple(f"environment.{key}" for key in HOSTING_KEYS)
FIXED = ("seed", "environment", "design.variables")
"""These define the campaign."""
FREE = ("rounds", "stop", "device", "tracking", *HOSTING)
"""These say how far and where it runs, so a file that differs only in them is the same campaign."""
REFITTING = ("prior", "posterior")


def differences(old: Config, new: Config, copies: Mapping[str, str]) -> dict[str, str]:
    """Each key that differs, with a phrase that says how."""
    before, after = old.flat(), new.flat()
    if (old.environment is None) != (new.environment is None):
        return {"environment": f"[environment] is {'new' if new.environment else 'gone'}"}
    found = {}
    for key, value in after.items():
        if not (is_same_file(key, before[key], value, copies) if key in PATH_KEYS else before[key] == value):
            found[key] = "; ".join(_phrases(key, before[key], value)) or f"{key} names a file that has changed"
    return found


def check_changeable(found: Mapping[str, str]) -> None:
    if fixed := [phrase for key, phrase in found.items() if within(key, FIXED) and key not in HOSTING]:
        raise InputError(f"This is a different campaign, which needs a folder of its own: {'; '.join(fixed)}.")


def check_same_campaign(found: Mapping[str, str], explicit: Iterable[str]) -> None:
    """Refuse a file that differs from the folder's campaign, other than in keys that were set on purpose."""
    check_changeable(found)
    explicit = [".".join(key.split(".")[:2]) for key in explicit]
    explicit += ["acquisition.options"] if "acquisition.kind" in explicit else []
    if others := [phrase for key, phrase in found.items() if not within(key, (*FREE, *explicit))]:
        raise InputError(
            f"The folder holds a different campaign: {'; '.join(others)}. Use another folder, "
            "or change this one with --set or `biols configure DIR FILE`."
        )


def within(key: str, prefixes: Iterable[str]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def _phrases(key: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        old, new = old or {}, new or {}
        for name in old | new:
            yield from _phrases(f"{key}.{name}", old.get(name), new.get(name))
    elif old != new:
        yield f"{key} was {_show(old)} and is now {_show(new)}"


def _show(value: object) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
