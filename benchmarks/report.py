"""The grid's cells as a table and a chart, for the manual."""

import statistics
from itertools import groupby

from matplotlib.figure import Figure

from markovia.plots import get_state_colors

from .cases import OPERATIONS


def format_table(cells):
    """Markdown. A cell has nanoseconds per step, the speedup, and the fraction of the limit."""
    lines = ["| Emission | States | Data | " + " | ".join(OPERATIONS) + " |", "| --- " * 7 + "|"]
    for (family, size, states, layout), row in groupby(
        cells, lambda c: (c["family"], c["size"], c["states"], c["layout"])
    ):
        entries = [
            f"{c['ours']:,.0f} ns, **{c['theirs'] / c['ours']:.1f}x** "
            f"{c['peer'][0]}, {c['limit']:.0%}"
            for c in row
        ]
        lines.append(f"| {family} {size:,} | {states} | {layout} | {' | '.join(entries)} |")
    return "\n".join(lines)


def save_chart(cells, path):
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    mean = statistics.geometric_mean(cell["theirs"] / cell["ours"] for cell in cells)
    for ax, operation in zip(figure.subplots(1, 4, sharey=True), OPERATIONS, strict=True):
        for layout, marker, color in zip(("long", "short"), "o^", get_state_colors(2), strict=True):
            selected = [c for c in cells if (c["operation"], c["layout"]) == (operation, layout)]
            label = {"long": "one long sequence", "short": "many short ones"}[layout]
            ax.loglog(
                [c["states"] for c in selected],
                [c["theirs"] / c["ours"] for c in selected],
                marker,
                color=color,
                label=label,
            )
        ax.axhline(
            mean,
            color="grey",
            linestyle="--",
            linewidth=1,
            label=f"geometric mean of all, {mean:.1f}x",
        )
        ax.set(
            title=operation,
            xlabel="states",
            xticks=[2, 8, 32, 128, 512],
            xticklabels=[2, 8, 32, 128, 512],
        )
        ax.set(yticks=[1, 3, 10, 30, 100], yticklabels=["1x", "3x", "10x", "30x", "100x"])
        ax.minorticks_off()
        ax.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("lead over the fastest peer")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=110)
