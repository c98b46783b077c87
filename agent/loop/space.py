"""What may be tried: the `[design]` table laid over the limits that an environment or the data declared."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biols.agent.config.keys import Config, VariableSettings
from biols.agent.store.record import Record
from biols.dataset import MAX_NUMBERS, MAX_ROWS, Dataset, check_size, variable_index
from biols.design import DesignSpace, Limits, is_screen
from biols.errors import InputError
from biols.interventions import Verb

EXTRA_SAMPLES = 10
"""A linear readout needs a few more rows than there are variables to place one of them."""
SCREEN_TARGETS, SCREEN_SAMPLES, MOST_DOSES = 2, 96, 16


def design_space(
    config: Config, names: tuple[str, ...], declared: Sequence[Limits] | None, *, binding: bool
) -> DesignSpace:
    """With `binding`, the declared limits are a safe range that the design can only narrow."""
    design, own = config.design, dict.fromkeys(names, VariableSettings())
    for given, settings in design.variable.items():
        name = names[variable_index(given, names, "design.variable")]
        own[name] = own[name].model_copy(update=settings.model_dump(exclude_none=True))
    base = dict(zip(names, declared or (), strict=False))
    limits = tuple(_acting(name, own[name], config, base.get(name), binding) for name in names)
    exclude = [tuple(variable_index(name, names, "design.exclude") for name in group) for group in design.exclude]
    exclude += [(index,) for index, each in enumerate(limits) if each.action == "none"]
    usual_targets, usual_samples = (
        (SCREEN_TARGETS, SCREEN_SAMPLES) if is_screen(limits) else (max(1, len(names) // 2), len(names) + EXTRA_SAMPLES)
    )
    max_targets = min(design.max_targets or usual_targets, len(names))
    return DesignSpace(names, limits, max_targets, design.samples or usual_samples, tuple(exclude))


def _acting(name: str, own: VariableSettings, config: Config, declared: Limits | None, binding: bool) -> Limits:
    """A variable's limits, with its action and scale."""
    action = own.action or config.design.action or config.data.action or (declared.action if declared else "set")
    if action in ("knock", "none"):
        if own.range or own.step or own.levels or own.scale == "log":
            raise InputError(
                f'design.variable.{name} has the action "{action}", which takes no range, step, levels or scale.'
            )
        cost = declared.cost if declared and own.cost is None else own.cost or 0
        return Limits(1, 1, cost=cost, action=action)
    if declared and declared.levels and not binding and (own.range or config.design.range):
        declared = replace(declared, levels=None)  # the doses that were run are no limit on a range that is given
    scale = own.scale or config.design.scale or (declared.scale if declared else "linear")
    limits = replace(_limits(name, own, config.design.range, declared, binding), action=action, scale=scale)
    if scale == "log" and limits.low <= 0:
        raise InputError(
            f"{name!r} is on a log scale, so its range must be positive, not [{limits.low:g}, {limits.high:g}]."
        )
    return limits


def limits_seen(parts: Sequence[Dataset]) -> tuple[Limits, ...]:
    for part in parts:
        parts[0].check_compatible(part)
    columns = next(filter(None, (part.observed_columns() for part in parts)), None)
    observed = (
        None if columns is None or parts[0].action != "set" else np.concatenate([part.x[:, columns] for part in parts])
    )
    return limits_of(np.concatenate([part.values for part in parts]), observed, parts[0].action)


def limits_of(values: np.ndarray, observed: np.ndarray | None, action: Verb = "set") -> tuple[Limits, ...]:
    """The range that each variable was set to; else the one it was seen in; else the one all variables were set to.

    A few doses are levels, so that nothing is proposed that is not on the shelf.
    """
    every_value = values[~np.isnan(values)]
    limits = []
    for index, column in enumerate(values.T):
        seen = column[~np.isnan(column)]
        if not seen.size and observed is not None:
            seen = observed[np.isfinite(observed[:, index]), index]
        if not seen.size:
            seen = every_value if every_value.size else np.array([-1, 1])
        doses = np.unique(seen).tolist() if action == "shift" else []
        levels = tuple(doses) if 0 < len(doses) <= MOST_DOSES else None
        limits.append(Limits(float(seen.min()), float(seen.max()), levels=levels, action=action))
    return tuple(limits)


def allows(space: DesignSpace, values: np.ndarray) -> bool:
    """Whether `(n, d)` values keep to the limits. A free value need not be rounded as a proposal would be."""
    for limits, column in zip(space.limits, values.T, strict=True):
        given = column[~np.isnan(column)]
        is_free = limits.step is None and limits.levels is None
        nearest = np.clip(given, limits.low, limits.high) if is_free else limits.snap(given)
        if (nearest != given).any():
            return False
    return bool((~np.isnan(values)).sum(axis=1).max() <= space.max_targets and space.permits(~np.isnan(values)).all())


def check_room(readout: int | None, samples: int, record: Record | None = None) -> None:
    """Refuse, before it is run, an experiment whose rows could not be told beside those that `record` has or awaits."""
    size = readout or 1
    before = sum(experiment.rows for experiment in (*record.told, *record.pending)) if record else 0
    try:
        check_size(rows=before + samples, readout=size)
    except InputError as error:
        room = min(MAX_ROWS, MAX_NUMBERS // size) - before
        wanted = [f"design.samples = {samples:,} rows"] if samples else []
        wanted += [f"{before:,} rows told or pending"] if before else []
        advice = f"Set design.samples to {room:,} or less" if samples and room > 0 else "Withdraw an experiment"
        raise InputError(
            f"With {' and '.join(wanted)}, of {size:,} numbers each: {error} {advice}, or use a smaller readout."
        ) from error


def _limits(
    name: str, own: VariableSettings, shared: tuple[float, ...] | None, declared: Limits | None, binding: bool
) -> Limits:
    key = f"design.variable.{name}"
    safe = declared if binding and declared else Limits(-math.inf, math.inf)
    if own.range or own.levels:
        low, high = own.range or (min(own.levels or ()), max(own.levels or ()))
        if low < safe.low or high > safe.high:
            raise InputError(f"{key} goes outside the environment's safe range, [{safe.low:g}, {safe.high:g}].")
    elif shared:
        low, high = max(shared[0], safe.low), min(shared[1], safe.high)
    elif declared:
        low, high = declared.low, declared.high
    else:
        raise InputError(f"{name!r} has no range. Give design.range = [low, high], or {key}.range or levels.")

    limits = Limits(low, high, own.step, own.levels, declared.cost if declared and own.cost is None else own.cost or 0)
    if declared and own.step is None and own.levels is None:
        limits = _on_grid(limits, declared)
    if limits.low > limits.high or limits.levels == ():
        raise InputError(f"The design's range leaves {name!r} no value that the environment accepts.")
    if outside := [level for level in own.levels or () if not low <= level <= high]:
        raise InputError(f"{key}.levels has {outside[0]:g}, outside its range [{low:g}, {high:g}].")
    if own.step is not None and own.levels is not None:
        raise InputError(f"{key}: give step or levels, not both.")
    if own.step is not None and own.step > (high - low) * (1 + 1e-9):
        raise InputError(f"{key}.step = {own.step:g} is wider than its range [{low:g}, {high:g}].")
    return limits


def _on_grid(limits: Limits, declared: Limits) -> Limits:
    """Keep the declared levels or steps inside a range that the design changed."""
    if declared.levels is not None:
        return replace(limits, levels=tuple(level for level in declared.levels if limits.low <= level <= limits.high))
    if declared.step is not None:
        steps = math.ceil((limits.low - declared.low) / declared.step - 1e-9)
        return replace(limits, low=declared.low + steps * declared.step, step=declared.step)
    return limits
