"""TIFF files, in which one picture can be spread over pages and mixed with previews of itself."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from biols.dataset import check_size
from biols.errors import InputError

_PREVIEW_NAME = re.compile(r"(thumbnail|preview|overview|label|macro)( image)?", re.IGNORECASE)
_MOST_TRAILING_CHANNELS = 16


class Picture(NamedTuple):
    pixels: np.ndarray
    """`(height, width, channels)`."""
    is_alpha: np.ndarray
    """`(channels,)` booleans: the file calls this transparency, as writers do with any fourth of four channels."""
    has_unmarked_preview: bool = False


def read_tiff(path: Path) -> Picture:
    """Every plane of full size becomes a channel."""
    # Micro-Manager's own index would join the positions in all of a folder's files; its OME metadata keeps them apart.
    with tifffile.TiffFile(path, is_mmstack=False) as file:
        pages = [page.keyframe for page in file.pages if page.keyframe is not None]
        stacks = [series for series in file.series if _is_in(series, file) and not _is_marked_preview(series)]
        if not stacks:
            raise InputError("it holds no picture")
        size = max(map(_size, stacks), key=math.prod)
        full = [series for series in stacks if _size(series) == size]
        for series in stacks:
            _check_is_scaled(_size(series), size)
        check_size(readout=sum(series.size for series in full))
        _check_is_one_picture(full, file)
        _check_nothing_is_skipped(full, pages)
        parts = [_channels(series, file) for series in full]
        levels = [level for series in full for level in series.levels[1:] if not _is_marked_preview(level)]
    return Picture(
        np.concatenate([part.pixels for part in parts], axis=2),
        np.concatenate([part.is_alpha for part in parts]),
        has_unmarked_preview=len(full) < len(stacks) or bool(levels),
    )


def _is_in(series: TiffPageSeries, file: TiffFile) -> bool:
    """Each file of an OME set describes the pictures of all the others too."""
    return series.kind != "ome" or any(page is not None and page.parent is file for page in series)


def _is_marked_preview(series: TiffPageSeries) -> bool:
    page = series.keyframe
    return page.is_reduced or page.is_mask or page.is_subifd or bool(_PREVIEW_NAME.fullmatch(series.name))


def _axes(series: TiffPageSeries) -> str:
    """Unless told otherwise, tifffile saves `(height, width, 5)` as one page for each row of pixels."""
    if series.kind == "shaped" and series.axes == "QYX":
        *sides, last = series.shape
        if last <= min(_MOST_TRAILING_CHANNELS, min(sides) // 2):
            return "YXC"
    return series.axes


def _size(series: TiffPageSeries) -> tuple[int, int]:
    lengths = dict(zip(_axes(series), series.shape, strict=True))
    return lengths.get("Y", 1), lengths.get("X", 1)


def _check_is_scaled(size: tuple[int, int], full: tuple[int, int]) -> None:
    """A smaller picture passes for a preview if it has the same proportions, to within a pixel."""
    if abs(size[0] * full[1] - size[1] * full[0]) > max(full):
        raise InputError(
            f"it holds pictures of different sizes, {full[1]} x {full[0]} and {size[1]} x {size[0]}. "
            "Save the one that is the readout as its own file"
        )


def _check_is_one_picture(stacks: list[TiffPageSeries], file: TiffFile) -> None:
    if stacks[0].kind != "ome":
        return
    if len(stacks) > 1:
        raise InputError(
            f"it holds {len(stacks)} separate OME images, such as stage positions. Save each as its own file with its "
            "own row or, if they are channels of one picture, as one stack"
        )
    pages = list(stacks[0])
    if missing := sum(page is None for page in pages):  # tifffile would fill them with zeros
        raise InputError(f"{missing} of its {len(pages)} planes are missing. Keep the files of an OME set together")
    if "T" in stacks[0].axes and any(page is not None and page.parent is not file for page in pages):
        raise InputError("it is part of an OME time series in several files. Save each row's picture as its own file")


def _check_nothing_is_skipped(stacks: list[TiffPageSeries], pages: list[tifffile.TiffPage]) -> None:
    first = stacks[0].keyframe
    alike = [page for page in pages if page.shape == first.shape and not (page.is_reduced or page.is_mask)]
    if len(alike) * first.size > sum(series.size for series in stacks):
        raise InputError(f"its metadata describes only some of its {len(alike)} pages. Save it again as one stack")


def _channels(series: TiffPageSeries, file: TiffFile) -> Picture:
    page, axes = series.keyframe, _axes(series)
    # In deeper pictures and in microscopy formats, the numbers are the measurement and the table only tints them.
    is_indexed = page.photometric == PHOTOMETRIC.PALETTE and page.bitspersample <= 8 and page.colormap is not None
    if is_indexed and not (file.is_imagej or file.is_ome or file.is_lsm):
        check_size(readout=3 * series.size)
        pixels = np.concatenate([_colours(plane) for plane in series], axis=2)
        return Picture(pixels, np.zeros(pixels.shape[2], dtype=bool))

    pixels = np.moveaxis(series.asarray(), [axes.index("Y"), axes.index("X")], [0, 1])
    is_alpha = np.zeros(pixels.shape[2:], dtype=bool)
    if "S" in axes:
        by_sample = np.moveaxis(is_alpha, axes.replace("Y", "").replace("X", "").index("S"), 0)
        for sample, meaning in enumerate(page.extrasamples, start=-len(page.extrasamples)):
            by_sample[sample] = meaning != EXTRASAMPLE.UNSPECIFIED
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    return Picture(pixels.reshape(*pixels.shape[:2], -1), is_alpha.reshape(-1))


def _colours(plane: Any) -> np.ndarray:
    """Each page has its own table, whose entries should take 16 bits but from some writers take 8."""
    page = plane.aspage()
    table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
    return table.astype(np.uint8).take(page.asarray(), axis=0)
