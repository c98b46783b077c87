"""A plug-in's features, read by the linear readout. So they may be many, redundant and noisy."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from biols.dataset import Dataset, evenly
from biols.errors import InputError
from biols.inference.readouts.contract import Reading, Readout, ReadoutData
from biols.inference.readouts.linear import LinearReadout, read_linear
from biols.inference.readouts.plugins import calling
from biols.inference.readouts.plugins.loading import anchored, reload_readout
from biols.inference.readouts.plugins.state import state_of


class PluginReadout(Readout):
    """It keeps the plug-in's traits and tensors, and runs its code only once a row is encoded or decoded."""

    kind = "plugin"
    noise: Tensor

    def __init__(
        self,
        *,
        name: str,
        digest: str | None,
        shape: list[int],
        linear: LinearReadout,
        tensors: list[tuple[str, list[int], str]],
        curved: bool,
        reach: float,
        decodes: bool,
    ) -> None:
        """`name` and `digest` find the code. `tensors` has the name, shape and type of each that it learned."""
        super().__init__()
        code, traits = {"name": name, "digest": digest}, {"curved": curved, "reach": reach, "decodes": decodes}
        self.arguments = {**code, "shape": shape, "linear": linear, "tensors": tensors, **traits}
        self.name, self.digest, self.shape, self.linear = name, digest, shape, linear
        self.curved, self.reach = curved, reach
        self.tensor_names = [tensor_name for tensor_name, _, _ in tensors]
        self.files: Sequence[Path] | None = None
        self.register_buffer("noise", torch.zeros(shape, dtype=torch.float64))
        for index, (_, size, dtype) in enumerate(tensors):
            self.register_buffer(f"learned{index}", torch.zeros(size, dtype=getattr(torch, dtype)))

    @classmethod
    def fit(cls, data: ReadoutData, plugin: type[Readout], name: str) -> Reading:
        """`name` is what `posterior.readout` calls the `plugin`."""
        instance = calling.learned(plugin, data)
        features = calling.encode(instance, data.x)
        _refuse_unreadable(plugin, features, data)
        reading, state = read_linear(features, data.done, data.experiment), state_of(instance)
        name, digest = anchored(name)
        assert isinstance(reading.readout, LinearReadout)
        readout = cls(
            name=name,
            digest=digest,
            shape=data.shape,
            linear=reading.readout,
            tensors=[(key, list(each.shape), str(each.dtype).removeprefix("torch.")) for key, each in state.items()],
            curved=bool(instance.curved),
            reach=_valid_reach(instance),
            decodes=instance.decodes,
        ).to(data.device)
        for index, tensor in enumerate(state.values()):
            readout.get_buffer(f"learned{index}").copy_(tensor)
        vars(readout)["plugin"] = instance
        if readout.decodes:
            readout.noise = readout._misfit(data, reading.features)
        return replace(reading, readout=readout)

    @cached_property
    def plugin(self) -> Readout:
        """The user's object, with what it learned."""
        state = {name: self.get_buffer(f"learned{index}") for index, name in enumerate(self.tensor_names)}
        return calling.restored(reload_readout(self.name, self.digest, self.files), state, self.noise.device)

    @property
    def decodes(self) -> bool:
        return bool(self.arguments["decodes"])

    def encode(self, x: Tensor) -> Tensor:
        """NaN for a row that the plug-in cannot read."""
        return self.linear.encode(calling.encode(self.plugin, x))

    def decode(self, features: Tensor) -> Tensor:
        if not self.decodes:
            raise InputError(
                f"The readout {self.name.rpartition(':')[2]} has no method decode(self, features), which turns "
                "features back into a row, so it cannot predict rows. sample_latents predicts the variables."
            )
        return calling.decode(self.plugin, self.linear.decode(features), self.shape)

    def deviation(self) -> Tensor:
        """Zero without `decode`."""
        return self.noise

    def features_from(self, earlier: Readout) -> Tensor | None:
        if not isinstance(earlier, PluginReadout) or self.tensor_names or self._code() != earlier._code():
            return None
        return self.linear.features_from(earlier.linear)

    def look_for_code(self, files: Sequence[Path]) -> None:
        self.files = files

    def _code(self) -> tuple[str | None, str]:
        """What stays the same when the file moves."""
        return self.digest, self.name.rpartition(":")[2]

    def _misfit(self, data: ReadoutData, features: Tensor) -> Tensor:
        """Each column's root mean square around `decode`, in a sample of the rows."""
        most = max(64, calling.NUMBERS_AT_ONCE // math.prod(self.shape))
        rows = evenly(torch.arange(len(features), device=data.device), most)
        decoded = self.decode(features[rows])
        if not decoded.isfinite().all():
            row = int(rows[(~decoded.isfinite()).nonzero()[0, 0]])
            raise InputError(
                f"{type(self.plugin).__name__}.decode gives numbers that are not finite for {_place(data.rows, row)}. "
                "It is given smoothed features, which may lie a little outside the range of those that encode gives."
            )
        return (data.x[rows] - decoded).square().mean(0).sqrt()


def _refuse_unreadable(plugin: type[Readout], features: Tensor, data: ReadoutData) -> None:
    if (is_bad := features.flatten(1).isnan()).any():
        rows = is_bad.any(1).nonzero()[:, 0]
        row, x = int(rows[0]), data.x[rows[0]]
        raise InputError(
            f"{plugin.__name__}.encode gives a feature that is NaN, infinite or huge for {_place(data.rows, row)}, "
            f"whose readout runs from {float(x.min()):g} to {float(x.max()):g} ({len(rows):,} such rows in all). "
            "Does it take a logarithm or a root of 0 or less?"
        )


def _valid_reach(plugin: Readout) -> float:
    if not isinstance(plugin.reach, int | float) or not 0 <= plugin.reach < math.inf:
        raise InputError(f"{type(plugin).__name__}.reach must be a finite number from 0 up, not {plugin.reach!r}.")
    return float(plugin.reach)


def _place(data: Dataset, row: int) -> str:
    """Where a user finds the row: in its file, or else by its id or among the rows of its experiment."""
    if data.place(row) or data.sample[row]:
        return data.place(row) or f"sample {data.sample[row]}"
    within = int((data.experiment[:row] == data.experiment[row]).sum())
    place = f"row {within} of the experiment {data.experiment[row]}" if data.labelled[row] else f"row {row}"
    return f"{place} (counting from 0, without any outliers)"
