"""The model file: one .npz with the best weights so far, and the state needed to resume exactly.

header        JSON: the format, the settings, the vocabulary, and the run's progress
best.*        the weights that sampling and evaluation use
latest.*      the weights after the last step
optimizer.*   Adam's moment estimates
state.*       the initial hidden state of the next window
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tinyrnn import npz, optim
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.random import get_generator
from tinyrnn.files import FilePath
from tinyrnn.lm.memory import count_weights
from tinyrnn.lm.model import LanguageModel, Validation
from tinyrnn.lm.settings import Settings
from tinyrnn.lm.vocabulary import VOCABULARIES
from tinyrnn.nn.cell_checks import as_tuple, unwrap_state
from tinyrnn.optim.flat_state import flatten_state_dict

MODEL_KIND, FORMAT = "tinyrnn language model", 1


@dataclasses.dataclass
class Run:
    """A training run between two steps. With the random generator, this is its complete state."""

    model: LanguageModel
    optimizer: optim.Optimizer
    text_hash: str
    step: int = 0  # completed steps, which also selects the next window
    state: Any = None
    best: Mapping[str, Any] | None = None  # None until the first validation
    best_loss: float | None = None
    best_step: int | None = None
    losses: list[float] = dataclasses.field(default_factory=list)  # since the last validation


def save_run(run: Run, path: FilePath) -> None:
    latest_weights = run.model.state_dict()
    header = {
        "kind": MODEL_KIND,
        "format": FORMAT,
        "settings": dataclasses.asdict(run.model.settings),
        "vocabulary": run.model.vocabulary.tokens,
        "text_hash": run.text_hash,
        "step": run.step,
        "best_loss": run.best_loss,
        "best_step": run.best_step,
        "history": run.model.history,
        "losses": run.losses,
        "random": get_generator().bit_generator.state,
    }
    groups: dict[str, Mapping[str, Any]] = {
        "best": run.best or latest_weights,
        "latest": latest_weights,
        "optimizer": flatten_state_dict(run.optimizer.state_dict()),
        "state": dict(zip(run.model.rnn.cells[0].states, as_tuple(run.state))),
    }
    arrays = {
        f"{group}.{name}": a for group, members in groups.items() for name, a in members.items()
    }
    if not all(np.isfinite(np.asarray(array)).all() for array in arrays.values()):
        raise FloatingPointError("the weights are no longer finite")
    npz.save_arrays({"header": json.dumps(header), **arrays}, path)


def load(model: FilePath | LanguageModel, backend: str = "auto") -> LanguageModel:
    """Load the best weights in a model file onto `backend`, which need not be the training one.

    A model that is already loaded is returned as it is, or as a copy if `backend` names another.
    """
    if isinstance(model, LanguageModel):
        return model if backend in ("auto", model.backend) else copy.deepcopy(model).to(backend)
    header, arrays = _read_checkpoint(model)
    with _wrap_checkpoint_errors(model):
        loaded_model = _build_model(
            header, Settings(**header["settings"]), _select_group(arrays, "best")
        )
    return loaded_model.to(backend).eval()


def load_run(path: FilePath, overrides: dict[str, Any]) -> Run:
    """Load the run in `path` with `overrides` applied, and restore this thread's generator."""
    header, arrays = _read_checkpoint(path)
    with _wrap_checkpoint_errors(path):
        saved_settings = Settings(**header["settings"])
    settings = saved_settings.apply_resume_overrides(overrides)
    with _wrap_checkpoint_errors(path):
        model = _build_model(header, settings, _select_group(arrays, "best"))
        run = Run(model, optim.AdamW(model.parameters()), str(header["text_hash"]), header["step"])
        if type(run.step) is not int or run.step < 1:
            raise ValueError(f"the header's step must be an integer >= 1, got {run.step!r}")
        if header["best_loss"] is not None:
            run.best, run.best_loss = model.state_dict(), float(header["best_loss"])
            run.best_step = int(header["best_step"])
            if not math.isfinite(run.best_loss):
                raise ValueError(f"the header's best_loss must be finite, got {run.best_loss}")
        run.losses = [float(loss) for loss in header["losses"]]
        model.load_state_dict(_select_group(arrays, "latest"))
        run.optimizer.load_state_dict(_select_group(arrays, "optimizer"))
        run.optimizer.weight_decay = settings.weight_decay
        cell, state_arrays = model.rnn.cells[0], _select_group(arrays, "state")
        state = [tensor(state_arrays[name], cell.weight_hh.dtype) for name in cell.states]
        run.state = unwrap_state(
            cell.check_state(state, (settings.layers, len(state[0][0]), settings.hidden))
        )
        get_generator().bit_generator.state = header["random"]
    return run


@contextlib.contextmanager
def preserve_rng_state() -> Iterator[None]:
    """Restore the random generator's state when the block exits."""
    state = get_generator().bit_generator.state
    try:
        yield
    finally:
        get_generator().bit_generator.state = state


def _read_checkpoint(path: FilePath) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        arrays = npz.load_arrays(path)
    except ValueError as error:
        raise ValueError(f"{path} is not a model file, or is truncated or corrupt") from error
    with _wrap_checkpoint_errors(path):
        header = json.loads(str(arrays.get("header", "{}")))
    if not isinstance(header, dict) or header.get("kind") != MODEL_KIND:
        raise ValueError(f"{path} contains arrays, but not a model that `tinyrnn train` wrote")
    if header.get("format") != FORMAT:
        raise ValueError(
            f"{path} has format {header.get('format')}, and this version reads format {FORMAT}: "
            "upgrade tinyrnn to open a newer file"
        )
    return header, arrays


def _select_group(arrays: dict[str, Any], group: str) -> dict[str, Any]:
    selected_arrays = {
        name: array for name, array in arrays.items() if name.startswith(f"{group}.")
    }
    for name, array in selected_arrays.items():
        if array.dtype.kind not in "fi" or not (abs(array) <= np.finfo(np.float32).max).all():
            raise ValueError(f"{name} contains a value that is not a finite number")
    return {name.removeprefix(f"{group}."): array for name, array in selected_arrays.items()}


def _build_model(
    header: dict[str, Any], settings: Settings, weights: dict[str, Any]
) -> LanguageModel:
    vocabulary = VOCABULARIES[settings.tokens](header["vocabulary"])
    if settings.lines and "\n" not in vocabulary.ids:
        raise ValueError("it is a model of lines, but has no newline token")
    # Check the sizes first: a corrupt header could request any amount of memory.
    if sum(array.size for array in weights.values()) != count_weights(settings, len(vocabulary)):
        raise ValueError("the sizes of its weights do not match its header")
    with preserve_rng_state():
        model = LanguageModel(vocabulary, settings)
    model.load_state_dict(weights)
    model.history = [
        Validation(
            int(step),
            float(training_loss),
            None if validation_loss is None else float(validation_loss),
        )
        for step, training_loss, validation_loss in header.get("history", ())
    ]
    if not all(math.isfinite(number or 0) for entry in model.history for number in entry):
        raise ValueError("the header's history contains NaN or inf")
    return model


@contextlib.contextmanager
def _wrap_checkpoint_errors(path: FilePath) -> Iterator[None]:
    """Convert an exception caused by inconsistent contents to a ValueError that names `path`."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path} is a corrupt model file: it lacks {error}") from error
    except (ValueError, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path} is a corrupt model file: {error}") from error
