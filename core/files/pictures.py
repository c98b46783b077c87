"""The pictures that a table's `image` column names."""

import math
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps

from biols.dataset import check_size
from biols.errors import InputError
from biols.files.table import Table


def read_pictures(table: Table, column: int, folder: Path) -> np.ndarray:
    """`(n, height, width, channels)`, in the depth that the pictures share."""
    names = table.text(column)
    pictures = np.empty(0)
    for row, name in enumerate(names):
        try:
            picture = _read_picture(folder / name.replace("\\", "/"))
        except (OSError, ValueError, RuntimeError, SyntaxError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise InputError(f"{table.place(row, column)}: cannot read the picture {name!r}: {cause}.") from error
        if row == 0:
            check_size(rows=len(names), readout=picture.size)
            pictures = np.empty((len(names), *picture.shape), dtype=picture.dtype)
        if _described(picture) != _described(pictures[0]):
            raise InputError(
                f"{table.place(row, column)}: {name!r} is {_described(picture)}, but {names[0]!r} is "
                f"{_described(pictures[0])}. All pictures must be alike."
            )
        pictures[row] = picture
    return pictures


def _read_picture(path: Path) -> np.ndarray:
    """Pillow cuts 16-bit colour to 8 bits, so it decodes JPEG only."""
    if path.suffix.lower() in (".tif", ".tiff"):
        pixels = _read_tiff(path)
    else:
        with Image.open(path, formats=["PNG", "JPEG"]) as image:
            check_size(readout=image.width * image.height * len(image.getbands()))
            if image.format == "PNG":
                pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
                pixels = pixels[..., :-1] if pixels.shape[2] in (2, 4) else pixels  # transparency
            else:
                upright = ImageOps.exif_transpose(image)
                pixels = np.atleast_3d(np.asarray(upright if upright.mode == "L" else upright.convert("RGB")))
    return pixels.astype(np.uint8) * np.uint8(255) if pixels.dtype == bool else pixels


def _read_tiff(path: Path) -> np.ndarray:
    """The planes of a stack become channels."""
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise InputError("it holds no picture")
        series = file.series[0]
        check_size(readout=math.prod(series.shape))
        pixels, page = series.asarray(), series.keyframe
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not file.is_imagej:
            return (page.colormap.T[pixels] >> 8).astype(np.uint8).reshape(*page.shape, -1)
    pixels = np.moveaxis(pixels, [series.axes.index("Y"), series.axes.index("X")], [0, 1])
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    has_alpha = page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED
    return pixels[..., :-1] if has_alpha else pixels


def _described(picture: np.ndarray) -> str:
    height, width, channels = picture.shape
    colour = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    return f"{width} x {height}, {colour}, {picture.dtype.name}"
