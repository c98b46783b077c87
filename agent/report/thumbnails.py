"""Arrays as small pictures inside the page."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from biols.agent.report import style

_LONGEST_SIDE = 128
_DIVERGING = LinearSegmentedColormap.from_list("change", [style.LOWERS, "#f7f8fa", style.RAISES])


@dataclass(frozen=True)
class Exposure:
    """One mapping from pixel values to brightness, so that the page's pictures can be compared."""

    black: float
    white: float

    @classmethod
    def of(cls, pictures: np.ndarray) -> "Exposure":
        black, white = float(pictures.min()), float(pictures.max())
        return cls(black, white if white > black else black + 1)

    def show(self, picture: np.ndarray) -> str:
        """`(height, width, channels)`: three channels are colour, and any other number is averaged to grey."""
        brightness = (picture.astype(np.float32) - self.black) / (self.white - self.black)
        brightness = brightness if picture.shape[2] == 3 else brightness.mean(2)
        return _thumbnail((255 * brightness.clip(0, 1)).round().astype(np.uint8))


def change_map(change: np.ndarray) -> str:
    """A matrix whose entries run from -1 to 1, in the colours of falling and rising."""
    return _uri(Image.fromarray(_colours(change)))


def picture_change(change: np.ndarray) -> str:
    """Each pixel shows the channel that changes most."""
    largest = np.take_along_axis(change, np.abs(change).argmax(2, keepdims=True), axis=2)[..., 0]
    return _thumbnail(_colours(largest / (np.abs(largest).max() or 1)))


def _colours(change: np.ndarray) -> np.ndarray:
    return _DIVERGING((change + 1) / 2, bytes=True)[..., :3]


def _thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return _uri(image)


def _uri(image: Image.Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG")
    return style.png_uri(png.getvalue())
