"""Visualization: computational graphs, plots, the search for interpretable units, and the report
of `tinyrnn inspect`. Matplotlib and Graphviz are imported only when a picture is rendered."""

from tinyrnn.views.drawing import draw
from tinyrnn.views.plots import (
    animate_gradient,
    gradient_by_distance,
    plot_by_step,
    plot_gradient_by_distance,
    plot_losses,
    plot_saturation,
)
from tinyrnn.views.report import inspect
from tinyrnn.views.search import find_cells

__all__ = [
    "animate_gradient",
    "draw",
    "find_cells",
    "gradient_by_distance",
    "inspect",
    "plot_by_step",
    "plot_gradient_by_distance",
    "plot_losses",
    "plot_saturation",
]
