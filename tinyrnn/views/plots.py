"""Plots. Each draws on the matplotlib axes that it is given, or on new ones, and returns them."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.debug.probe import Probe
from tinyrnn.engine.support.mode import GradMode

# Okabe and Ito's colours, distinguishable with colour blindness. Line styles differ as well.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
LINE_STYLES, MARKERS = ("-", "--", "-.", ":"), "os^Dv"
Layers = Mapping[str, nn.Recurrent] | None


def _import_matplotlib(module: str) -> Any:
    try:
        return importlib.import_module(f"matplotlib.{module}")
    except ImportError as error:
        raise ImportError("a plot needs matplotlib: pip install matplotlib") from error


def _get_axes(ax: Any, size: tuple[float, float] = (6, 3.8)) -> Any:
    return (
        _import_matplotlib("pyplot").subplots(figsize=size, layout="constrained")[1]
        if ax is None
        else ax
    )


def _make_style(index: int, label: object) -> dict[str, str]:
    label = str(label).replace("$", r"\$")  # a user's name is text, and not a formula
    return {
        "color": COLORS[index % len(COLORS)],
        "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
        "label": label,
    }


def plot_losses(curves: Mapping[Any, Any] | Sequence[Any], ax: Any = None) -> Any:
    """Loss against training step. `curves` is one curve, or a dict of curves by name. A curve is
    a list of losses, or a dict from step to loss."""
    ax = _get_axes(ax)
    named_curves: Mapping[Any, Any] = {"training": curves}
    if isinstance(curves, Mapping) and any(
        getattr(curve, "ndim", isinstance(curve, Iterable)) for curve in curves.values()
    ):
        named_curves = curves
    for k, (name, curve) in enumerate(named_curves.items()):
        points = dict(curve.items() if isinstance(curve, Mapping) else enumerate(curve, 1))
        marker = "." if len(points) < 40 else ""
        ax.plot(
            list(points), list(map(float, points.values())), marker=marker, **_make_style(k, name)
        )
    ax.set(xlabel="step", ylabel="loss")
    ax.legend()
    return ax


def plot_by_step(history: Any, ax: Any = None, label: str = "Σ|∂L/∂h_t|") -> Any:
    """One curve for each time step t = 1, 2, …, from a quantity [epochs, T]."""
    ax, values = _get_axes(ax), np.asarray(history, float)
    if values.ndim != 2:
        raise ValueError(f"plot_by_step takes values [epochs, T], not {values.shape}")
    for t, curve in enumerate(values.T):
        ax.semilogy(range(1, len(curve) + 1), curve, **_make_style(t, f"t = {t + 1}"))
    ax.set(xlabel="epoch", ylabel=label)
    ax.legend()
    return ax


def gradient_by_distance(layer: nn.Recurrent, x: Any) -> Any:
    """[T]: the last output's gradient norm at the state 0, 1, 2, … time steps before it.

    It is the L2 norm over all of the top layer's states, averaged over the batch, and divided by
    its value at the last time step. `layer` is not modified.
    """
    if not isinstance(layer, nn.Recurrent):
        raise TypeError(
            f"layer must be a recurrent layer such as model.rnn, not {type(layer).__name__}"
        )
    if layer.bidirectional:
        raise ValueError("gradient_by_distance needs a layer with bidirectional=False")
    layer = copy.deepcopy(layer).double().eval()  # float32 would underflow
    with GradMode(True), tr.probe(layer) as p:
        x = tr.tensor(x, tr.float64, requires_grad=True, backend=layer.backend)
        output, _ = layer(x)
        last_output = output[:, -1] if layer.batch_first and x.ndim == 3 else output[-1]
        (last_output * np.random.default_rng(0).standard_normal(last_output.shape)).sum().backward()
    squares = sum((grads[-1] ** 2).sum(axis=-1) for grads in p.state_grads.values())
    norms = np.sqrt(squares).mean(axis=-1)[::-1]
    return norms / norms[0]


def _compute_curves(layers: Layers, x: Any, T: int) -> dict[str, Any]:
    if layers is None:
        layers = {"RNN": nn.RNN(8, 32), "LSTM": nn.LSTM(8, 32), "GRU": nn.GRU(8, 32)}
        for name in ("LSTM", "GRU"):
            with tr.no_grad():  # gate 1 is the LSTM's forget gate and the GRU's update gate
                layers[name].bias_hh_l0[32:64] = 3
        labels = ("RNN", "LSTM, forget-gate bias 3", "GRU, update-gate bias 3")
        layers = dict(zip(labels, layers.values()))
    if not isinstance(layers, Mapping) or not all(
        isinstance(layer, nn.Recurrent) for layer in layers.values()
    ):
        raise TypeError('layers must be a dict of recurrent layers, such as {"mine": model.rnn}')
    rng, curves = np.random.default_rng(1), {}
    for name, layer in layers.items():
        shape = (16, T) if layer.batch_first else (T, 16)
        inputs = rng.standard_normal((*shape, layer.input_size)) if x is None else x
        curves[name] = gradient_by_distance(layer, inputs)
    return curves


def plot_gradient_by_distance(
    layers: Layers = None, x: Any = None, ax: Any = None, *, T: int = 50
) -> Any:
    """Gradient norm against distance in time, on the input x or on T time steps of noise.

    The default layers are an untrained RNN, LSTM and GRU, the last two with a gate bias of 3.
    """
    ax = _get_axes(ax)
    for k, (name, norms) in enumerate(_compute_curves(layers, x, T).items()):
        ax.semilogy(norms, **_make_style(k, name))
    ax.set(xlabel="time steps before the loss", ylabel="relative gradient norm of the state")
    ax.legend()
    return ax


def plot_saturation(probe: Probe, ax: Any = None, *, layer: int = -1) -> Any:
    """A point for each unit of each sigmoid gate: how often it saturates near 0 and near 1.

    `layer` is an index into the first dimension of the probe's arrays.
    """
    ax, mask = _get_axes(ax, (4.6, 4.4)), probe.inside[layer]
    gates = [name for name in probe.gates if probe.activations.get(name) == "sigmoid"]
    if not mask.any():
        raise ValueError("the probe recorded no time steps: every sequence has length 0")
    if not gates:
        raise ValueError("this layer has no sigmoid gate: probe an LSTM or a GRU")
    for k, name in enumerate(gates):
        values = probe.gates[name][layer][mask]
        style = _make_style(k, f"gate {name}") | {
            "linestyle": "",
            "marker": MARKERS[k % len(MARKERS)],
        }
        closed_fraction, open_fraction = (values < 0.1).mean(axis=0), (values > 0.9).mean(axis=0)
        ax.plot(closed_fraction, open_fraction, alpha=0.6, markersize=4, **style)
    ax.plot([0, 1], [1, 0], color="gray", linewidth=0.5)
    ax.set(xlabel="fraction of time steps closed (below 0.1)")
    ax.set(ylabel="fraction of time steps open (above 0.9)")
    ax.set(aspect="equal")
    ax.legend()
    return ax


def animate_gradient(layers: Layers = None, x: Any = None, ax: Any = None, *, T: int = 24) -> Any:
    """The vanishing gradient: a row of states for each layer, darker for a larger gradient norm.

    This returns matplotlib's animation: `.save("fade.gif")`, or `.to_jshtml()` in a notebook.
    """
    curves = _compute_curves(layers, x, T)
    norms = np.array([curve[::-1] for curve in curves.values()])  # [layers, T], in order of time
    ax, T = _get_axes(ax, (8, 1.1 + 0.45 * len(norms))), norms.shape[1]
    rows, times = np.indices(norms.shape)
    scale = _import_matplotlib("colors").LogNorm(1e-4, 1, clip=True)
    dots = ax.scatter(times + 1, rows, s=min(200, 1e5 / T**2), c=norms, norm=scale, cmap="Blues")
    dots.set(edgecolor="gray", linewidth=0.5)
    ax.figure.colorbar(dots, ax=ax, label="gradient norm", aspect=10, pad=0.02)
    ax.set_yticks(range(len(curves)), [_make_style(0, name)["label"] for name in curves])
    ax.set(xlabel="time step", ylim=(len(curves) - 0.4, -0.6))

    def draw_frame(index: int) -> None:
        distance = min(index, T - 1)  # the last frame repeats, as a pause
        dots.set_array(np.where(times >= T - 1 - distance, norms, 1e-30).ravel())
        ax.set_title(f"The gradient of the last time step's loss, at distance {distance}")

    return _import_matplotlib("animation").FuncAnimation(ax.figure, draw_frame, T + 8, interval=150)
