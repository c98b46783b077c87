"""What every readout offers: a map from what is seen to features that are linear in the latents, and one back."""

from dataclasses import dataclass

import torch


class Readout(torch.nn.Module):
    """A fitted readout. It is stored as its `state_dict` beside `arguments`, the JSON keywords of its constructor."""

    kind: str
    arguments: dict[str, object]
    direct = False
    """Whether the features are the variables themselves."""
    reach = 0.2
    """How far it is trusted past the latents that it has seen, in widths of their range."""

    @property
    def base(self) -> "Readout":
        """The readout that the next fit starts from."""
        return self

    def features_from(self, earlier: "Readout") -> torch.Tensor | None:
        """`(k, k')`: turns these features into an earlier readout's, if a matrix can."""
        return None

    @property
    def curved(self) -> bool:
        """Whether it is nonlinear, and so needs set values that are spread out, not just a range's ends."""
        return False

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """`(n, ...)` readouts of any dtype to `(n, k)` float64 features."""
        raise NotImplementedError

    def decode(self, features: torch.Tensor) -> torch.Tensor:
        """`(n, k)` features to the `(n, ...)` expected readout."""
        raise NotImplementedError

    def deviation(self) -> torch.Tensor:
        """The readout's noise around `decode`, one deviation per column or pixel."""
        raise NotImplementedError


@dataclass(frozen=True)
class Reading:
    """A readout applied to the data. The sampler learns the affine map from `features` to the latents."""

    readout: Readout
    features: torch.Tensor
    """`(n, k)` float64."""
    weights: torch.Tensor | None = None
    """`(n,)`, at most 1: how much each row counts."""
    noise: torch.Tensor | None = None
    """`(k, k)` covariance of the features' error that is independent from row to row; None where it is unknown."""
    offsets: torch.Tensor | None = None
    """`(k, k)` covariance of what the columns' offsets add to each experiment's features; None if none were seen."""
    error: torch.Tensor | None = None
    """`(d,)` each variable's root mean square error that may be systematic, in the user's units."""
    scale_error: torch.Tensor | None = None
    """`(d,)` how far each variable's scale may be off where it is left alone, as a share."""
    visible_low: torch.Tensor | None = None
    visible_high: torch.Tensor | None = None
    """`(d,)` the values beyond which the readout saturates."""
