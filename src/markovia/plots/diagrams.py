"""The state diagram and the trellis."""

import textwrap
from functools import partial
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Circle, FancyArrowPatch

from ..core.arrays import Floats, as_matrix, divide_or_zero
from ..core.validation import validate_choice
from ..data.sequences import Observations, as_sequences
from ..models.chain import MarkovChain
from ..models.continuous import ContinuousChain
from ..models.hmm import HMM
from ..models.summary import format_log_probability, format_probability
from ..transitions.component import HomogeneousTransitions
from .inputs import HMMOrFit, ModelOrFit, get_model
from .style import GRAY, TEXT_COLOR, blend_with_white, format_label, get_state_colors, prepare_axes

_MAX_NODE_COUNT = 4  # With more states, arrows overlap and a heatmap is clearer.
_MIN_RELATIVE_PROBABILITY = 0.001
_MAX_TRELLIS_SIZE = 400
_NODE_RADIUS = 0.24
_LABEL_BOX = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}

_draw_text = partial(Axes.text, ha="center", va="center")


def transitions(model: ModelOrFit, *, ax: Axes | None = None) -> Axes:
    """Draw the transition matrix as a state diagram, or above four states as a heatmap.

    The diagram omits a transition with under 0.1% of the probability of leaving its state.
    Transitions that depend on covariates are drawn at the mean covariates, as the title says.
    With explicit durations or continuous time, it draws the next state after a stay.

    Args:
        model: An `HMM`, `MarkovChain` or `ContinuousChain`, or a result that holds one.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the model is of another type, or has more than 64 states.
    """
    model_types: list[type[HMM | MarkovChain | ContinuousChain]] = [
        HMM,
        MarkovChain,
        ContinuousChain,
    ]
    chain, ax = get_model(model, *model_types), prepare_axes(ax, (5.5, 4.8))
    component: HomogeneousTransitions
    if isinstance(chain, ContinuousChain):
        component, end = chain.build_component(chain.transition_effects), None
    else:
        component, end = chain.transition_model, chain.end
    colors, matrix = get_state_colors(chain.n_states), chain.table.matrix
    titles = ["at the mean covariates"] * bool(component.effects.get("transitions"))
    if component.timing:
        matrix = divide_or_zero(matrix, matrix.sum(axis=1, keepdims=True))
        titles.insert(0, "the next state after a stay")
    names = list(map(format_label, chain.states))
    # Relative thresholds, because in a sticky chain every state change has a low probability.
    thresholds = np.maximum(_MIN_RELATIVE_PROBABILITY * (1 - np.diag(matrix))[:, None], 1e-10)
    if chain.n_states > _MAX_NODE_COUNT:
        _draw_heatmap(ax, matrix, names, float(np.median(thresholds)) * 10)
    else:
        _draw_state_diagram(ax, np.where(matrix >= thresholds, matrix, 0), end, names, colors)
    if titles:
        ax.set_title(", ".join(titles), fontsize=10)
    return ax


def _draw_heatmap(ax: Axes, matrix: Floats, names: list[str], minimum: float) -> None:
    image = ax.imshow(np.maximum(matrix, minimum), cmap="Blues", norm=LogNorm(minimum, 1))
    ticks, font_size = range(len(names)), 9 if len(names) <= 12 else 7
    ax.set_xticks(ticks, names, fontsize=font_size, rotation=90 * (max(map(len, names)) > 2))
    ax.set_yticks(ticks, names, fontsize=font_size)
    ax.set(xlabel="to", ylabel="from")
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="probability")
    for i, j in np.argwhere(matrix >= 0.005) if len(names) <= 10 else ():
        color = "white" if matrix[i, j] > minimum**0.4 else TEXT_COLOR
        _draw_text(ax, j, i, f"{matrix[i, j]:.2f}", fontsize=8, color=color)


def _draw_state_diagram(
    ax: Axes, matrix: Floats, end: Floats | None, names: list[str], colors: Floats
) -> None:
    """Draw the states clockwise on a circle. Positions are complex numbers."""
    state_count = len(names)
    first_angle = np.pi if state_count == 2 else np.pi / 2
    directions = np.exp(1j * (first_angle - 2 * np.pi * np.arange(state_count) / state_count))
    centers = directions * (0.75 if state_count <= 2 else 1.0)
    nodes = []
    for i, (name, center, color) in enumerate(zip(names, centers, colors, strict=True)):
        style = {"facecolor": (*color[:3], 0.3), "edgecolor": color, "linewidth": 2}
        nodes.append(ax.add_patch(Circle((center.real, center.imag), _NODE_RADIUS, **style)))
        suffix = f"\nends {end[i]:.2g}" if end is not None and end[i] else ""
        text = textwrap.fill(name, 9, break_long_words=False) + suffix
        font_size = 11 if len(name) <= 5 and not suffix else 7.5
        _draw_text(ax, center.real, center.imag, text, fontsize=font_size)
    for i, j in np.argwhere(matrix):
        style = {"color": colors[i], "linewidth": 0.7 + 2.3 * matrix[i, j], "mutation_scale": 13}
        if i == j:
            tail, head = centers[i] + _NODE_RADIUS * directions[i] * np.exp([0.55j, -0.55j])
            curvature, distance = -2.4, _NODE_RADIUS + 0.44 + 0.1 * abs(directions[i].real)
            anchor = centers[i] + directions[i] * distance
        else:
            tail, head, curvature = centers[i], centers[j], 0.16
            style |= {"patchA": nodes[i], "patchB": nodes[j]}
            t = 0.5 if state_count <= 3 else 0.38  # The label's parameter on the Bezier curve.
            anchor = tail + (head - tail) * (t - 2j * curvature * t * (1 - t))
        style |= {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={curvature}"}
        ax.add_patch(FancyArrowPatch((tail.real, tail.imag), (head.real, head.imag), **style))
        text = format_probability(matrix[i, j])
        _draw_text(ax, anchor.real, anchor.imag, text, fontsize=8.5, bbox=_LABEL_BOX)
    extent = np.append(centers + directions * 0.95, [-0.6 - 0.6j, 0.6 + 0.6j])
    ax.set(aspect="equal", xlim=(extent.real.min(), extent.real.max()))
    ax.set_ylim(extent.imag.min(), extent.imag.max())
    ax.set_axis_off()


def get_trellis_size(model: HMM, step_count: int) -> tuple[float, float]:
    """Return the figure size that `trellis` needs.

    Args:
        model: The model, whose state count sets the height.
        step_count: The sequence length T, which sets the width.

    Returns:
        The width and height in inches.
    """
    return 1.2 + 1.35 * step_count, 1.4 + 0.8 * model.n_states


def trellis(
    model: HMMOrFit,
    x: Observations,
    *,
    values: Literal["viterbi", "forward"] = "viterbi",
    ax: Axes | None = None,
) -> Axes:
    """Draw the trellis of a short sequence, with a probability for each step and state.

    Args:
        model: An `HMM`, or a fit or selection result that holds one.
        x: One sequence, of shape (T,) or (T, D).
        values: "viterbi" for the Viterbi values, backpointers and most probable path, or
            "forward" for the forward values and all possible transitions.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `x` has several sequences, or T x N exceeds 400.
    """
    model = get_model(model, HMM)
    data = as_sequences(model.read_sequences(x))
    step_count, state_count = len(data.values), model.n_states
    if len(data) > 1 or step_count * state_count > _MAX_TRELLIS_SIZE:
        expected = f"one sequence with steps x states at most {_MAX_TRELLIS_SIZE}"
        raise ValueError(
            f"a trellis needs {expected}, got {len(data)} with {step_count} x {state_count}"
        )
    is_viterbi = validate_choice(values, "values", "viterbi", "forward") == "viterbi"
    ax = prepare_axes(ax, get_trellis_size(model, step_count))
    colors = get_state_colors(state_count)
    log_values, backpointers = model.trellis(data) if is_viterbi else (model.forward(data), None)
    has_path = is_viterbi and model.log_likelihood(data) > -np.inf
    path = model.viterbi(data).indices if has_path else np.full(step_count, -1)
    boxes = {}
    for t, j in np.ndindex(step_count, state_count):
        box = {"boxstyle": "round,pad=0.4", "facecolor": tuple(blend_with_white(colors[j], 0.25))}
        edge = {"edgecolor": TEXT_COLOR, "lw": 2} if path[t] == j else {"edgecolor": colors[j]}
        text = format_log_probability(log_values[t, j])
        boxes[t, j] = _draw_text(ax, t, j, text, size=9, bbox=box | edge, zorder=3).get_bbox_patch()
    for t, i, j in np.ndindex(step_count - 1, state_count, state_count):
        if backpointers is None and model.table.matrix[i, j] > 0:
            ax.plot([t, t + 1], [i, j], color=GRAY, linewidth=0.8, zorder=1)
        elif backpointers is not None and backpointers[t + 1, j] == i:
            color, width = (TEXT_COLOR, 2) if path[t + 1] == j else ("#888888", 0.9)
            style = {"arrowstyle": "-|>", "color": color, "linewidth": width}
            patches = {"patchA": boxes[t + 1, j], "patchB": boxes[t, i]}
            ax.annotate("", (t, i), (t + 1, j), arrowprops=style | patches, zorder=4)
    rows = (", ".join(map(_format_value, row)) for row in as_matrix(data.values).tolist())
    ax.set_xticks(range(step_count), list(map(format_label, rows)))
    ax.set_yticks(range(state_count), list(map(format_label, model.states)))
    ax.set(xlim=(-0.5, step_count - 0.5), ylim=(state_count - 0.5, -0.5), xlabel="observation")
    title = "Viterbi values and back pointers" if is_viterbi else "Forward values"
    ax.set_title(title, loc="left", fontsize=10)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def _format_value(value: object) -> str:
    if value is None or value != value:
        return "?"
    return f"{value:g}" if isinstance(value, float) else str(value)
