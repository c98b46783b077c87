"""What every readout offers: a map from what is seen to features that are linear in the latents, and one back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from biols.dataset import Dataset, numbered
from biols.inference.data.rows import as_tensor, interventions_of
from biols.inference.readouts.doubt.evidence import WeightEvidence
from biols.interventions import Interventions


class Readout(torch.nn.Module):
    """How an instrument's rows are read. A plug-in subclasses this, and needs only `encode`.

    Each fit makes a plug-in anew, with no arguments, and calls `learn`, then `encode`, and then `decode` if it has one.
    Tensors are float64 and on the campaign's device. Only `learn` may change the readout.

    A built-in readout has a class method `fit`, which returns the `Reading` of the rows that it was fitted to. It is
    stored as its `state_dict`, beside its `kind` and `arguments`, the JSON keywords of its constructor.
    """

    kind: str
    arguments: dict[str, object]
    direct = False
    """Whether the features are the variables themselves."""
    curved = False
    """Whether it learns a curve, and so needs set values that are spread out, not just a range's ends."""
    reach = 0.2
    """How far it is trusted past the latents that it has seen, in widths of their range."""

    def learn(self, x: Tensor, done: Interventions[Tensor]) -> None:
        """Learn from the rows and from what was done in them. What is kept must be tensors."""

    def encode(self, x: Tensor) -> Tensor:
        """`(n, ...)` readouts to `(n, k)` features, each row on its own. The latents are linear in the features."""
        raise NotImplementedError

    def decode(self, features: Tensor) -> Tensor:
        """`(n, k)` features to the `(n, ...)` expected readout."""
        raise NotImplementedError

    def deviation(self) -> Tensor:
        """The readout's noise around `decode`, one deviation per column or pixel."""
        raise NotImplementedError

    @property
    def decodes(self) -> bool:
        """Whether it can predict rows."""
        return type(self).decode is not Readout.decode

    @property
    def base(self) -> "Readout":
        """The readout that the next fit starts from."""
        return self

    def refit(self, data: "ReadoutData", *, settled: bool) -> "Reading | None":
        """A reading that starts from this readout and leaves it as it is; None if a fit from nothing is due.

        `settled` says that it passed the checks on nearly all of these rows.
        """
        return None

    def features_from(self, earlier: "Readout") -> Tensor | None:
        """`(k, k')`: turns these features into an earlier readout's, if a matrix can."""
        return None

    def look_for_code(self, files: Sequence[Path]) -> None:
        """Say where the file of a stored plug-in may be now."""


@dataclass(frozen=True)
class ReadoutData:
    """The rows that a readout is fitted to, as tensors on `device`."""

    rows: Dataset
    seed: int
    device: torch.device
    is_kept: Tensor | None = None
    """For each row that was told, whether it is among the `rows`; None if all are."""

    def in_place(self) -> "ReadoutData":
        """With a neighbour standing in for each row left out, for a readout that knows its rows by their index."""
        if self.is_kept is None:
            return self
        stand_ins = (self.is_kept.cumsum(0) - 1).clamp(min=0)
        return ReadoutData(self.rows.take(stand_ins.cpu().numpy()), self.seed, self.device)

    def among_kept(self, by_row: Tensor) -> Tensor:
        """From something that has an entry for each row that was told."""
        return by_row if self.is_kept is None else by_row[self.is_kept]

    @property
    def told(self) -> int:
        return len(self.rows if self.is_kept is None else self.is_kept)

    @cached_property
    def x(self) -> Tensor:
        """In its own type, where that is a float or a byte: torch has few operations on the other integers."""
        x = as_tensor(self.rows.x, self.device)
        return x if x.is_floating_point() or x.dtype == torch.uint8 else x.double()

    @cached_property
    def done(self) -> Interventions[Tensor]:
        return interventions_of(self.rows, self.device)

    @cached_property
    def experiment(self) -> Tensor:
        """`(n,)` numbers from 0."""
        return as_tensor(numbered(self.rows.experiment), self.device)

    @property
    def shape(self) -> list[int]:
        """Of one row."""
        return list(self.rows.x.shape[1:])


@dataclass(frozen=True)
class Reading:
    """A readout applied to the data. The sampler learns the affine map from `features` to the latents."""

    readout: Readout
    features: Tensor
    """`(n, k)` float64."""
    weights: Tensor | None = None
    """`(n,)`, at most 1: how much each row counts."""
    noise: Tensor | None = None
    """`(k, k)` covariance of the features' error that is independent from row to row; None where it is unknown."""
    offsets: Tensor | None = None
    """`(k, k)` covariance of what the columns' offsets add to each experiment's features; None if none were seen."""
    error: Tensor | None = None
    """`(d,)`, for a trained readout, whose features are the latents: the root mean square error that may be smooth."""
    hides_curve: bool = False
    """Whether a linear readout is known to miss a curve. All of its error on the set values may then be smooth."""
    unlearned: Tensor | None = None
    """`(d,)` whether it fails that test on the variable's set values."""
    evidence: WeightEvidence | None = None
    """What the rows say of the weights between those latents, whatever the readout has got wrong."""
    scale_error: Tensor | None = None
    """`(d,)` how far each variable's scale may be off besides, as a share. That changes weights, and no edge."""
    visible_low: Tensor | None = None
    visible_high: Tensor | None = None
    """`(d,)` the values beyond which the readout saturates."""
