"""What every readout offers: a map from latents to what is seen, and one back."""

import torch


class Readout(torch.nn.Module):
    """A fitted readout, with latents in the user's units.

    It is stored as its `state_dict` beside `arguments`, the JSON keywords that construct one of the same shape.
    """

    kind: str
    arguments: dict[str, object]

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """`(n, ...)` readouts of any dtype to `(n, d)` float64 latents."""
        raise NotImplementedError

    def decode(self, z: torch.Tensor) -> torch.Tensor:
        """`(n, d)` latents to the `(n, ...)` expected readout."""
        raise NotImplementedError

    def deviation(self) -> torch.Tensor:
        """The readout's noise around `decode`, one deviation per column or pixel."""
        raise NotImplementedError
