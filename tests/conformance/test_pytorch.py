"""tinyrnn's results against those recorded from PyTorch, and against published vectors."""

import json

import cases
import numpy as np
import pytest
from support import assert_close, to_state_tuple

import tinyrnn as tr
from tinyrnn import nn

DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32"])


class Unrolled(cases.Library):
    def make_recurrent_layer(self, *args, **options):
        return super().make_recurrent_layer(*args, unroll=True, **options)


def assert_matches_record(name, lib):
    actual, expected = cases.CASES[name](lib), cases.read_record()[name]
    assert list(actual) == list(expected)
    for key, value in actual.items():
        assert (value.dtype, value.backend) == (lib.dtype, lib.placement["backend"]), key
        assert_close(value, expected[key], label=key)


@DTYPES
@pytest.mark.parametrize("name", cases.CASES)
def test_matches_pytorch(backend, name, dtype):
    assert_matches_record(name, cases.Library(tr, name, dtype, backend=backend))


@DTYPES
@pytest.mark.parametrize("name", [name for name in cases.CASES if name.startswith("recurrent")])
def test_unrolled_matches_pytorch(backend, name, dtype):
    assert_matches_record(name, Unrolled(tr, name, dtype, backend=backend))


IMPORTS = """
import tinyrnn as torch
from tinyrnn import nn, optim
from tinyrnn.data import DataLoader, Dataset, pad

def run_padded(layer, x, lengths):
    return layer(x, lengths=lengths)
"""
EXPECTED_OUTPUTS = {
    "attention": [[4, 3, 2, 1], [2, 4, 0, 0], [1, 1, 3, 0], [2, 0, 0, 0]],
    "by_hand": True,
    "classifier": "100%",
    "hello": "ello 0.0",
}


@pytest.mark.parametrize("name", cases.PROGRAMS)
def test_a_pytorch_program_runs_with_other_imports(backend, name):
    lib = cases.Library(tr, name, "float32", backend=backend)
    metrics, output = cases.run_program(name, lib, IMPORTS)
    assert output == EXPECTED_OUTPUTS[name]
    assert_close(metrics, cases.read_record()[name]["numbers"], 1e-4)


VECTORS_PATH = cases.DIRECTORY.parents[2] / "shared" / "data" / "vectors.json"
VECTORS = json.loads(VECTORS_PATH.read_text(encoding="utf-8")) if VECTORS_PATH.exists() else []


@pytest.mark.skipif(not VECTORS, reason="the published vectors are not beside this checkout")
@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize("case", VECTORS or [{"name": "none"}], ids=lambda case: case["name"])
def test_published_vectors(backend, case, unroll):
    gru = nn.GRUCell if case["reset_after"] else nn.TextbookGRUCell
    cell = {"rnn": nn.RNNCell, "lstm": nn.LSTMCell, "gru": gru}[case["cell"]]
    options = {"nonlinearity": case["nonlinearity"]} if case["nonlinearity"] else {}
    params = {name: np.array(value) for name, value in case["params"].items()}
    initial_state = [] if case["h0"] is None else [np.array(case["h0"])]
    if initial_state and case["cell"] == "lstm":
        initial_state.append(np.array(case["c0"] or 0 * initial_state[0]))
    D, H = params["weight_ih_l0"].shape[1], params["weight_hh_l0"].shape[1]
    if case["reverse"]:  # the reverse direction only: the second half of a bidirectional layer
        params |= {f"{name}_reverse": value for name, value in params.items()}
        initial_state = [
            np.concatenate([state_array, state_array]) for state_array in initial_state
        ]
    bidirectional = case["bidirectional"] or case["reverse"]
    layer = nn.Recurrent(cell, D, H, bidirectional=bidirectional, unroll=unroll, **options)
    layer.double().to(backend).load_state_dict(params)

    output, final_state = layer(
        np.array(case["input"]), tuple(initial_state) or None, case["lengths"]
    )
    results = [output, *to_state_tuple(final_state)]
    if case["reverse"]:
        results = [
            output[..., H:],
            *(state_array[1:] for state_array in to_state_tuple(final_state)),
        ]
    pairs = [(y, case[k]) for y, k in zip(results, ("output", "h_n", "c_n")) if case[k] is not None]
    assert pairs
    for actual, expected in pairs:
        assert actual.shape == np.shape(expected)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=0, atol=case["atol"])
