"""The pictures that a table's `image` column names."""

import logging
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageOps

from biols.dataset import check_size
from biols.errors import InputError, listed
from biols.files.table import Table
from biols.files.tiffs import Picture, read_tiff

_log = logging.getLogger("biols.files")


def read_pictures(table: Table, column: int, folder: Path, *, keep_alpha: bool = False) -> np.ndarray:
    """`(n, height, width, channels)`, in the depth that the pictures share.

    Transparency is a channel of all the pictures, unless it is wholly opaque in all and so carries nothing.
    """
    names = table.text(column)
    pictures, with_previews = np.empty(0), []
    for row, name in enumerate(names):
        try:
            picture = _read_picture(folder / name.replace("\\", "/"))
        except (OSError, ValueError, RuntimeError, SyntaxError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise InputError(f"{table.place(row, column)}: cannot read the picture {name!r}: {cause}.") from error
        if not keep_alpha and (picture.pixels[..., picture.is_alpha] != _opaque(picture)).any():
            del pictures
            return read_pictures(table, column, folder, keep_alpha=True)
        pixels = _with_alpha(picture) if keep_alpha else picture.pixels[..., ~picture.is_alpha]
        if row == 0:
            check_size(rows=len(names), readout=pixels.size)
            pictures = np.empty((len(names), *pixels.shape), dtype=pixels.dtype)
        if _described(pixels) != _described(pictures[0]):
            raise InputError(
                f"{table.place(row, column)}: {name!r} is {_described(pixels)}, but {names[0]!r} is "
                f"{_described(pictures[0])}. All pictures must be alike."
            )
        pictures[row] = pixels
        if picture.has_unmarked_preview:
            with_previews.append(name)
    if with_previews:
        _log.warning("Smaller pictures were taken for previews and left out of: %s.", listed(with_previews))
    return pictures


def _read_picture(path: Path) -> Picture:
    """Pillow cuts 16-bit colour to 8 bits, so it decodes JPEG only."""
    if path.suffix.lower() in (".tif", ".tiff"):
        return read_tiff(path)
    with Image.open(path, formats=["PNG", "JPEG"]) as image:
        check_size(readout=image.width * image.height * len(image.getbands()))
        if image.format != "PNG":
            upright = ImageOps.exif_transpose(image)
            pixels = np.atleast_3d(np.asarray(upright if upright.mode == "L" else upright.convert("RGB")))
        elif getattr(image, "is_animated", False):
            raise InputError("it is an animation. Save one frame, or all of them as a TIFF stack")
        else:
            pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    is_alpha = np.zeros(pixels.shape[2], dtype=bool)
    is_alpha[-1] = pixels.shape[2] in (2, 4)
    return Picture(pixels, is_alpha)


def _opaque(picture: Picture) -> int:
    dtype = picture.pixels.dtype
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def _with_alpha(picture: Picture) -> np.ndarray:
    """A grey or colour picture that has no transparency is opaque."""
    if picture.is_alpha.any() or len(picture.is_alpha) not in (1, 3):
        return picture.pixels
    return np.dstack([picture.pixels, np.full_like(picture.pixels[..., 0], _opaque(picture))])


def _described(pixels: np.ndarray) -> str:
    height, width, channels = pixels.shape
    colour = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    return f"{width} x {height}, {colour}, {pixels.dtype.name}"
