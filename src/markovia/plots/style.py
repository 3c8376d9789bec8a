"""Colors, labels, axes and file output that all plots use."""

import io
import warnings
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..core.arrays import Array, Floats
from ..models.summary import escape_name

type FigureSize = tuple[float, float]  # Width and height in inches.

TEXT_COLOR, GRAY = "#222222", "#bbbbbb"
MAX_STATE_COUNT = 64

# After Okabe and Ito: distinguishable with any common color vision deficiency.
_PALETTE = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555", "#C9BC1F"


def get_state_colors(state_count: int) -> Floats:
    """Return the color of each state: a categorical palette up to 8 states, and viridis above.

    Args:
        state_count: The number of states N.

    Returns:
        RGBA values from 0 to 1, of shape (N, 4).

    Raises:
        ValueError: If `state_count` exceeds 64.
    """
    if state_count > MAX_STATE_COUNT:
        raise ValueError(f"a plot can show at most {MAX_STATE_COUNT} states, got {state_count:,}")
    if state_count <= len(_PALETTE):
        return to_rgba_array(list(_PALETTE[:state_count]))
    return np.asarray(matplotlib.colormaps["viridis"](np.linspace(0, 0.92, state_count)))


def blend_with_white(colors: Floats, opacity: float | Floats) -> Floats:
    """Convert RGBA `colors` to opaque RGB."""
    return 1 - opacity * (1 - colors[..., :3])


def format_label(name: object, max_length: int = 24) -> str:
    """Truncate `name`, and escape it from mathtext and from the legend's underscore rule."""
    text = escape_name(name)
    text = text if len(text) <= max_length else text[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def add_state_legend(ax: Axes, states: Sequence[object], title: str = "state") -> None:
    """List the states and their colors beside the axes."""
    colors = get_state_colors(len(states))
    handles = [
        Patch(color=color, label=format_label(name))
        for name, color in zip(states, colors, strict=True)
    ]
    options = {"ncols": -(-len(states) // 16), "bbox_to_anchor": (1, 1), "title": title}
    ax.legend(
        handles=handles, frameon=False, fontsize=9, loc="upper left", alignment="left", **options
    )


def prepare_axes(ax: Axes | None, size: FigureSize = (6, 3.6)) -> Axes:
    """Style `ax`, or if it is None, the axes of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def render_figure(
    draw: Callable[[Axes], object], file_format: str, size: FigureSize = (6, 3.6)
) -> bytes:
    """Render a plot at 150 dpi, without pyplot or a display.

    Args:
        draw: A function that draws on the axes that it receives.
        file_format: A Matplotlib output format, such as "png" or "svg".
        size: The width and height in inches.

    Returns:
        The contents of the image file.
    """
    figure, file = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(figure.add_subplot())
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        if file_format == "svg":  # The viewer's fonts render the text.
            warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format=file_format, dpi=150)
    return file.getvalue()


def format_tick_labels(values: Array) -> list[str]:
    """Label ticks with dates, at the precision that they need, or with numbers or names."""
    values = np.datetime_as_string(values, "auto") if values.dtype.kind == "M" else values
    return [format_label(each, 16) for each in values.tolist()]


def format_time_axis(ax: Axes, times: Array) -> None:
    """Label dates concisely, and integers such as years without fractions."""
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=4, maxticks=9))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif times.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
