"""Figures as data addresses, so that a page or a metadata entry needs no other file."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")


def new_figure(columns: int = 1, height: float = 3.4, width: float | None = None, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((width or 4.6 * columns, height), layout="constrained")
    panels = figure.subplots(1, columns, squeeze=False, **options)[0]
    for axes in panels:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    return figure, panels


def embed(figure: Figure, dpi: int = 130) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks shows as boxes
        figure.savefig(image, format="png", dpi=dpi)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def draw_lines(
    axes: Any, x: Sequence[int], lines: dict[str, Sequence[float]], y_label: str, x_label: str = "Year"
) -> None:
    for name, values in lines.items():
        axes.plot(x, values, marker="o", markersize=3, label=name.replace("_", " "))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(lines) > 1:
        beside = {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if len(lines) > 3 else {}
        axes.legend(fontsize=8, frameon=False, **beside)


def line_chart(**chart: Any) -> str:
    figure, (axes,) = new_figure(height=2.8)
    figure.set_layout_engine(None)  # fitting the margins would take twice as long as drawing
    figure.subplots_adjust(0.18, 0.17, 0.72 if len(chart["lines"]) > 3 else 0.97, 0.93)
    draw_lines(axes, **chart)
    return embed(figure, dpi=80)
