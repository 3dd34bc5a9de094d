"""Drawings of graphs, and plots."""

import itertools
import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import nn, views
from tinyrnn.backend import Backend, get_backend
from tinyrnn.nn import functional as F


def get_svg_texts(drawing):
    pytest.importorskip("graphviz")
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    root = ElementTree.fromstring(drawing._repr_mimebundle_()["image/svg+xml"])
    assert not root.findall(".//{*}script")
    return [element.text for element in root.findall(".//{*}text")]


def test_a_drawing_shows_gradients_and_changes_nothing(backend):
    x = tr.tensor(2.0, requires_grad=True, backend=backend)
    u = x * x
    y = u + u * u
    drawing = views.draw(y, {"x": x, "u": u})
    assert re.search(r"^u = multiply\(x, x\) +\(\) +4 +9$", str(drawing), re.M)
    assert x.grad is None
    y.backward()
    assert x.grad.item() == 36 and u.grad is None
    with pytest.raises(RuntimeError, match="draw first"):
        views.draw(y)
    assert "freed by backward" in str(views.draw(u + 1))
    assert "grad 36" in get_svg_texts(drawing)


def compute_language_loss(backend, **options):
    tr.manual_seed(0)
    model = nn.Sequential(nn.Embedding(3, 2), nn.LSTM(2, 4, bidirectional=True, **options))
    output, (_, c) = model.to(backend)(np.arange(40).reshape(20, 2) % 3)
    return output.sum() + c.sum(), model


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_layer_is_drawn_identically_on_every_backend_with_its_weights_once(backend, unrolled):
    drawing = views.draw(*compute_language_loss(backend), unrolled=unrolled)
    reference = views.draw(*compute_language_loss("numpy"), unrolled=unrolled)
    for actual, expected in zip(drawing.boxes, reference.boxes, strict=True):
        assert (actual.name, actual.shape) == (expected.name, expected.shape)
        assert bool(actual.gradient) == bool(expected.gradient)
        assert [box.name for box in actual.inputs] == [box.name for box in expected.inputs]
    text = str(drawing)
    assert (
        "h'_19 = LSTMCell(x'_19, h'_20, c'_20)" if unrolled else "20 time steps, in reverse"
    ) in text
    assert get_svg_texts(drawing).count("1.weight_hh_l0") == 1


def get_boxes(drawing):
    return {
        state_box.name: state_box for box in drawing.boxes for state_box in (box, *box.extra_states)
    }


def parse_values(text):
    return np.array(text.split("[")[1].rstrip("]").split(","), float)


def assert_shows(text, expected):
    """A drawing rounds to three significant digits."""
    np.testing.assert_allclose(parse_values(text), np.ravel(expected), rtol=6e-3)


@pytest.mark.parametrize(
    "cell, lengths",
    [(nn.RNNCell, None), (nn.LSTMCell, None), (nn.LSTMCell, [9, 2]), (nn.GRUCell, [8, 0])],
)
def test_unrolled_states_and_gradients_equal_those_of_the_probe(backend, cell, lengths):
    layer = nn.Recurrent(cell, 2, 2, bidirectional=True).to(backend)
    embedding, ids = nn.Embedding(3, 2).to(backend), np.arange(18).reshape(9, 2) % 3

    def compute_loss():
        output, final_state = layer(embedding(ids), lengths=lengths)
        return ((output + 1) ** 2).sum() + (final_state[-1] ** 3).sum()

    loss = compute_loss()
    with tr.no_grad():
        boxes = get_boxes(views.draw(loss, layer, unrolled=True))
    assert all(p.grad is None for p in (*layer.parameters(), embedding.weight))
    with tr.probe(layer) as p:
        compute_loss().backward()
    for direction, suffix in enumerate(["", "'"]):
        for name, t in itertools.product(cell.states, [0, 1, 2, 7, 8]):
            box, mask = boxes[f"{name}{suffix}_{t + 1}"], p.inside[direction, t].repeat(2)
            for text, arrays in ((box.value, p.states), (box.gradient, p.state_grads)):
                expected = arrays[name][direction, t].ravel()
                np.testing.assert_allclose(parse_values(text) * mask, expected, rtol=6e-3)

    expected = embedding.weight.grad.numpy()
    embedding.zero_grad()
    loss.backward()  # the drawing has not freed the graph
    np.testing.assert_allclose(embedding.weight.grad.numpy(), expected, rtol=1e-4)


@pytest.mark.parametrize("lengths", [None, [3, 1]])
def test_backward_arrows_sum_to_the_gradient_of_a_hidden_state(backend, lengths):
    layer = nn.LSTM(2, 2, num_layers=2).to(backend)
    h0, c0 = (tr.randn(2, 2, 2, requires_grad=True, backend=backend) for _ in range(2))
    output, (h, _) = layer(tr.randn(4, 2, 2), (h0, c0), lengths=lengths)
    loss = ((output + 1) ** 2).sum() + h.sum()
    drawing = views.draw(loss, layer, unrolled=True)
    boxes = get_boxes(drawing)
    for name, t in itertools.product(["h", "h'"], range(5)):
        state = boxes[f"{name}_{t}"]
        labels = [b.backward_labels[state][0] for b in drawing.boxes if state in b.backward_labels]
        assert len(labels) == (2 if t else 1)
        terms = np.array([parse_values(label) for label in labels])
        error = abs(terms.sum(axis=0) - parse_values(state.gradient))
        assert (error <= 0.01 * abs(terms).sum(axis=0)).all()
    loss.backward()
    assert_shows(boxes["h_0"].gradient, h0.grad.numpy()[0])
    assert_shows(boxes["c'_0"].gradient, c0.grad.numpy()[1])
    assert any(text.startswith("∂L/∂c'_4") for text in get_svg_texts(drawing))


@pytest.mark.parametrize("batch_first", [False, True])
def test_the_output_layer_and_the_loss_are_drawn_for_each_time_step(backend, batch_first):
    layer, head = nn.RNN(2, 3, batch_first=batch_first).to(backend), nn.Linear(3, 2).to(backend)
    x = tr.randn(2, 2, 2, backend=backend)
    states, _ = layer(x)
    logits = head(states)
    logits.retain_grad()
    losses = F.cross_entropy(logits.reshape(4, 2), [0, 1, 1, 1], reduction="none")
    loss = losses.sum()
    drawing = views.draw(loss, {"x": x}, unrolled=True)
    assert logits.grad is None
    loss.backward()
    assert states.grad is None and losses.grad is None
    boxes = get_boxes(drawing)
    for t in range(2):
        key = np.s_[:, t] if batch_first else t
        assert_shows(boxes[f"x_{t + 1}"].value, x.numpy()[key])
        assert_shows(boxes[f"y_{t + 1}"].value, logits.numpy()[key])
        assert_shows(boxes[f"y_{t + 1}"].gradient, logits.grad.numpy()[key])
        assert_shows(boxes[f"L_{t + 1}"].value, losses.numpy().reshape(2, 2)[key])
    assert "y_2 = linear(h_2)" in get_svg_texts(drawing)


def test_many_to_one_has_one_output_and_shows_the_vanishing_gradient(backend):
    layer = nn.RNN(1, 1, nonlinearity="relu", bias=False).to(backend)
    layer.load_state_dict({"weight_ih_l0": [[1]], "weight_hh_l0": [[0.5]]})
    loss = F.linear(layer(tr.ones(40, 1, 1))[0][-1], tr.ones(1, 1)).sum()
    boxes = get_boxes(views.draw(loss, unrolled=True))
    assert [name for name in boxes if name.startswith(("y", "b"))] == ["y_40"]
    for t in (0, 1, 2, 3, 39, 40):
        assert_shows(boxes[f"h_{t}"].gradient, 0.5 ** (40 - t))


def test_a_random_cell_is_drawn_with_its_recorded_values(monkeypatch):
    # The base class, unlike the built-in backends, fuses a cell that draws random numbers.
    monkeypatch.setattr(type(get_backend("numpy")), "scan_forward", Backend.scan_forward)

    class NoisyCell(nn.Cell):
        def update(self, x, h, state):
            return (F.dropout(tr.tanh(x[0] + h[0])),)

    output, _ = nn.Recurrent(NoisyCell, 1, 4).to("numpy")(tr.randn(3, 1, 1))
    boxes = get_boxes(views.draw(output.sum(), unrolled=True))
    for t in range(3):
        assert_shows(boxes[f"h_{t + 1}"].value, output.numpy()[t])


@pytest.mark.parametrize("unrolled", [False, True])
def test_the_initial_states_are_labelled(unrolled):
    drawing = views.draw(nn.LSTM(1, 1)(tr.randn(3, 1, 1))[0], unrolled=unrolled)
    assert "h_0, initial hidden state" in str(drawing) and "c_0, initial cell state" in str(drawing)
    assert "gradient" not in str(drawing) and "initial hidden state" in get_svg_texts(drawing)


def test_overwritten_values_keep_their_gradients(backend):
    w = tr.tensor([1.0, 2.0], requires_grad=True, backend=backend)
    y = tr.zeros(2, 2, backend=backend)
    y[0] = w
    y[1] = y[0] * w
    boxes = get_boxes(views.draw(y.sum(), {"w": w, "y": y}))
    assert boxes["w"].gradient == "[3, 5]" and boxes["y"].value == "[1, 2, 1, 4]"
    assert boxes["v1"].value == "overwritten"


def test_a_large_graph_is_summarised():
    x = y = tr.tensor(1.0, requires_grad=True)
    for _ in range(30_000):
        y = y + x
    lines = str(views.draw(y, {"x": x}, limit=10)).splitlines()
    assert len(lines) == 13 and "29,990 earlier operations" in lines[1] and "3e+04" in lines[2]
    drawing = views.draw(*compute_language_loss("numpy", unroll=True))
    assert len(drawing.boxes) < 200 and any("earlier" in text for text in get_svg_texts(drawing))


def test_names_stay_text():
    x, name = tr.tensor(1.0, requires_grad=True), '<script>"&\\N>]; a -> b'
    assert name in [
        text.replace("\xa0", " ") for text in get_svg_texts(views.draw(x + 1, {name: x}))
    ]


def test_rendering_names_the_missing_dependency(monkeypatch, tmp_path):
    drawing = views.draw(tr.ones(2, requires_grad=True) * 2)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ImportError, match="install the program"):
        drawing.svg()
    for module in ("graphviz", "matplotlib", "matplotlib.pyplot"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="pip install graphviz"):
        drawing.save(tmp_path / "graph.svg")
    assert "multiply" in drawing._repr_mimebundle_()["text/plain"]
    with pytest.raises(ImportError, match="pip install matplotlib"):
        views.plot_losses([1, 2])


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_gradient_by_distance_is_a_geometric_series_for_a_linear_network(backend, ax):
    layer = nn.RNN(1, 1, nonlinearity="relu", bias=False, batch_first=True).to(backend)
    layer.load_state_dict({"weight_ih_l0": [[1]], "weight_hh_l0": [[0.5]]})
    with tr.no_grad():
        assert views.plot_gradient_by_distance({"half": layer}, np.ones((2, 6, 1)), ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 0.5 ** np.arange(6))
    assert layer.weight_hh_l0.grad is None and layer.weight_hh_l0.dtype == tr.float32


def test_saturation_counts_only_unpadded_time_steps(ax):
    layer = nn.GRU(1, 2)
    with tr.no_grad(), tr.probe(layer) as p:
        layer.bias_ih_l0[:4] = [20, 20, -20, 20]
        layer(tr.randn(5, 2, 1), lengths=[5, 1])
    r, z, _ = views.plot_saturation(p, ax).lines
    assert r.get_xydata().tolist() == [[0, 1], [0, 1]] and z.get_xydata().tolist() == [
        [1, 0],
        [0, 1],
    ]


def test_saturation_omits_a_tanh_that_stays_positive(ax):
    layer = nn.GRU(1, 2)
    with tr.no_grad(), tr.probe(layer) as p:
        layer.bias_ih_l0[4:] = 20
        layer(tr.randn(5, 2, 1))
    assert p.activations == {"r": "sigmoid", "z": "sigmoid", "n": "tanh"}
    assert views.plot_saturation(p, ax).get_legend_handles_labels()[1] == ["gate r", "gate z"]


def test_saturation_of_empty_sequences_raises(ax):
    layer = nn.GRU(1, 2)
    with tr.probe(layer) as p:
        layer(tr.randn(5, 2, 1), lengths=[0, 0])
    with pytest.raises(ValueError, match="length 0"):
        views.plot_saturation(p, ax)


def test_loss_curves_by_name(ax):
    views.plot_losses(
        {"$a_$": [tr.tensor(3.0), 2], "b": {10: 1.5}}, ax
    ).figure.draw_without_rendering()
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 3], [2, 2]], [[10, 1.5]]]


def test_one_loss_curve_may_be_a_dict_and_names_may_be_numbers(ax):
    views.plot_losses({10: 1.5, 20: tr.tensor(1.0)}, ax)
    views.plot_losses({0.01: np.array([3, 2])}, ax)
    assert [(line.get_label(), line.get_xydata().tolist()) for line in ax.lines] == [
        ("training", [[10, 1.5], [20, 1]]),
        ("0.01", [[1, 3], [2, 2]]),
    ]


def test_gradient_plots_reject_other_types(ax):
    for layers in (nn.GRU(1, 2), [nn.GRU(1, 2)], {"cell": nn.GRUCell(1, 2)}):
        with pytest.raises(TypeError, match="dict of recurrent layers"):
            views.plot_gradient_by_distance(layers, ax=ax)
    with pytest.raises(TypeError, match="not GRUCell"):
        views.gradient_by_distance(nn.GRUCell(1, 2), np.ones((3, 1)))
