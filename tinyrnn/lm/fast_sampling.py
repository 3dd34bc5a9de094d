"""Sampling in a backend's own loop, for a model that computes just what that loop does."""

from __future__ import annotations

from typing import Any

from tinyrnn import nn
from tinyrnn.arrays import Array
from tinyrnn.backend import TokenModel
from tinyrnn.engine.support.coercion import prepare_operands
from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tensor import wrap
from tinyrnn.lm.model import LanguageModel
from tinyrnn.nn.cell_checks import unwrap_state
from tinyrnn.nn.cell_step import CellStep, has_default_step
from tinyrnn.nn.substitution import is_overridden
from tinyrnn.scan import FusionError


def generate_on_backend(
    model: LanguageModel, token: int, state: Any, uniforms: Array, options: tuple[float, int, float]
) -> tuple[list[int], Any]:
    """`sampling.generate_tokens`, or FusionError if the model or the backend doesn't allow it."""
    if not _is_standard(model) or model.output.bias is None:
        raise FusionError("the model is not a standard LanguageModel")
    cells, table, output = model.rnn.cells, model.embedding.weight, model.output
    if not 0 <= token < len(table) == len(output.weight):
        raise FusionError("a token may be out of the embedding's range")
    state = cells[0].check_state(state, (len(cells), 1, cells[0].hidden_size))
    backend, _, arrays, _ = prepare_operands([table, output.weight, output.bias, *state], "linear")
    layers = [
        (step, prepare_operands([table, *step.get_weights(), *step.parameters], "linear")[2][1:])
        for step in map(CellStep, cells)
    ]
    token_model = TokenModel(arrays[0], layers, arrays[1], arrays[2], arrays[3:])
    tokens, final_state = backend.generate_tokens(token_model, token, uniforms, options)
    return tokens, unwrap_state([wrap(array, backend) for array in final_state])


def _is_standard(model: LanguageModel) -> bool:
    modules = (model, model.embedding, model.rnn, model.dropout, model.output)
    bases = (LanguageModel, nn.Embedding, nn.Recurrent, nn.Dropout, nn.Linear)
    for module, base in zip(modules, bases):
        methods = ("__call__", "forward", *(["run_layers"] if base is nn.Recurrent else []))
        if not isinstance(module, base) or is_overridden(module, base, *methods) or module.training:
            return False
    rnn = model.rnn
    has_default_options = not (rnn.bidirectional or rnn.batch_first or rnn.unroll or mode.observers)
    return has_default_options and all(map(has_default_step, rnn.cells))
