"""What the report's figures share: colours, fonts, and ways into the page."""

import base64
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

INK, MUTED, RULE = "#1c2430", "#5f6b7a", "#d9dee5"
RAISES, LOWERS, UNSIGNED = "#1f66b3", "#c9501b", "#5f6b7a"
TURNS, HIDDEN, OFF_TARGET, LEAK, LOOP = INK, "#8a3fb0", "#12805c", "#7a5200", "#fff0a0"

_WIDE_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic")


@contextmanager
def house_style() -> Iterator[None]:
    """Independent of the user's matplotlibrc; names such as `$x$` stay text."""
    installed = fontManager.get_font_names()
    settings = {
        "font.family": ["DejaVu Sans", *(font for font in _WIDE_FONTS if font in installed), "sans-serif"],
        "font.size": 9,
        "text.parse_math": False,
        "text.color": INK,
        "svg.fonttype": "none",
        "svg.hashsalt": "biols",
        "axes.edgecolor": RULE,
        "axes.labelcolor": MUTED,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 9.5,
        "axes.titlelocation": "left",
        "axes.titley": 1.0,  # spares measuring every tick label to find this
        "xtick.color": MUTED,
        "ytick.color": MUTED,
        "legend.frameon": False,
    }
    with matplotlib.style.context(settings, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib currently does not support"
        )  # browsers have them
        yield


def panel() -> tuple[Figure, Axes]:
    """A small plot that is a figure of its own, so that the page can fit as many side by side as it has room for."""
    figure = Figure(figsize=(3.5, 2.9))
    return figure, figure.add_axes((0.18, 0.16, 0.77, 0.69))


def svg(figure: Figure) -> str:
    """An `<svg>` element, whose text matplotlib has escaped."""
    text = io.StringIO()
    figure.savefig(text, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


def png_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def rounded(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, but never fewer than the whole part has; blank for an unknown value."""
    if value is None or math.isnan(value):
        return ""
    is_whole = value == 0 or 10 ** (digits - 1) <= float(f"{abs(value):.{digits}g}") < 1e9
    return (f"{value:,.0f}" if is_whole else f"{value:#.{digits}g}").replace("-", "\N{MINUS SIGN}")


def exact(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.10g}".replace("-", "\N{MINUS SIGN}")
