import doctest
import errno
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import lm
from tinyrnn.lm import training, vocabulary
from tinyrnn.lm.text import load_python_docs

TEXT = "the quick brown fox jumps over the lazy dog\n" * 12  # 16 windows an epoch
SMALL_MODEL_SETTINGS = {
    "hidden": 8,
    "embedding": 4,
    "batch_size": 4,
    "seq_length": 8,
    "progress": False,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def train(out=None, **options):
    return lm.train(
        out=out, **{"text": TEXT, "backend": "numpy", **SMALL_MODEL_SETTINGS, **options}
    )


def read_header(path):
    return json.loads(str(tr.load(path)["header"]))


def serialize_arrays(arrays):
    return {name: np.asarray(array).tobytes() for name, array in arrays.items()}


def call_before_step(monkeypatch, step, action):
    learn = training.learn

    def learn_with_callback(run, inputs, targets):
        if run.step == step:
            action(run)
        return learn(run, inputs, targets)

    monkeypatch.setattr(training, "learn", learn_with_callback)


@pytest.mark.parametrize("module", [lm, vocabulary])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_model_learns_its_text(cell, backend):
    model = train(cell=cell, layers=1, hidden=32, lr=0.03, epochs=8, backend=backend)
    assert model.backend == backend
    assert lm.sample(model, "the q", 20, temperature=0) == TEXT[:25]


def test_state_is_carried_between_windows():
    # Either character can follow "a", so without the previous state the loss is at least 0.46.
    text = "aab" * 100
    model = train(text=text, layers=1, seq_length=1, lr=0.03, steps=250, val_fraction=0)
    assert lm.evaluate(model, text=text).loss < 0.2


@pytest.mark.parametrize(("cell", "first"), [("lstm", 20), ("gru", 16)])
def test_resumed_run_is_bit_identical(cell, first, backend, path, tmp_path):
    options = {"cell": cell, "dropout": 0.3, "backend": backend}
    train(tmp_path / "uninterrupted.npz", steps=40, **options)
    train(path, steps=first, **options)
    train(path, steps=40, resume=True, **options)
    assert serialize_arrays(tr.load(path)) == serialize_arrays(
        tr.load(tmp_path / "uninterrupted.npz")
    )


def test_ctrl_c_saves_and_resume_needs_no_settings(backend, path, tmp_path, monkeypatch):
    options = {"steps": 30, "dropout": 0.3, "lr": 0.01, "backend": backend}
    train(tmp_path / "uninterrupted.npz", **options)
    call_before_step(monkeypatch, 7, lambda run: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(path, **options)
    finally:
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert read_header(path)["step"] == 7
    assert len(lm.sample(path, length=5, backend=backend)) == 5
    lm.train(out=path, text=TEXT, resume=True, progress=False, backend=backend)
    assert serialize_arrays(tr.load(path)) == serialize_arrays(
        tr.load(tmp_path / "uninterrupted.npz")
    )


@pytest.mark.skipif(os.name != "posix", reason="needs SIGHUP")
def test_ignored_sighup_does_not_stop_training(path, monkeypatch):
    call_before_step(monkeypatch, 2, lambda run: signal.raise_signal(signal.SIGHUP))
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as `nohup` does
    try:
        train(path, steps=4)
    finally:
        signal.signal(signal.SIGHUP, handler)
    assert read_header(path)["step"] == 4


def test_divergence_error_includes_its_complete_cause(monkeypatch):
    def raise_error(run):
        raise FloatingPointError("parameter 0, of shape (2, 3), contains NaN")

    call_before_step(monkeypatch, 1, raise_error)
    with pytest.raises(FloatingPointError, match=r"diverged.*--lr.*\(2, 3\), contains NaN"):
        train(steps=1)


def test_resuming_a_finished_run_changes_nothing(path, capsys):
    train(path, epochs=1)
    original_bytes = path.read_bytes()
    train(path, epochs=1, resume=True, progress=True)
    assert path.read_bytes() == original_bytes and "raise --epochs" in capsys.readouterr().err


def test_resume_takes_a_new_rate_and_a_new_total(path):
    train(path, steps=3)
    train(path, epochs=1, lr=0.5, resume=True)
    assert read_header(path)["step"] == 16 and tr.load(path)["optimizer.lr"] == 0.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden": 9}, "began with --hidden 8"),
        ({"text": TEXT + "é"}, r"vocabulary lacks 'é' \(U\+00E9\)"),
        ({"text": TEXT[::-1]}, "the same files"),
        ({"overwrite": True}, "choose one"),
    ],
)
def test_resume_refuses_another_run(change, cause, path):
    train(path, steps=2)
    original_bytes = path.read_bytes()
    with pytest.raises(ValueError, match=cause):
        train(path, steps=4, resume=True, **change)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("limits", "steps"), [({}, 160), ({"epochs": 2, "steps": 20}, 20), ({"steps": 170}, 170)]
)
def test_total_step_count(limits, steps, path):
    train(path, layers=1, cell="rnn", **limits)
    assert read_header(path)["step"] == steps


def test_showing_progress_does_not_change_the_run(capsys):
    quiet_model, verbose_model = (
        train(steps=120, dropout=0.3, progress=progress) for progress in (False, True)
    )
    assert serialize_arrays(quiet_model.state_dict()) == serialize_arrays(
        verbose_model.state_dict()
    )
    out, err = capsys.readouterr()
    assert out == "" and "chars/s" in err and "\n  | " in err
    assert "epoch 7, step 112: training loss" in err


def test_training_preserves_the_rng_state(path):
    expected = tr.randn(3).tolist()
    tr.manual_seed(0)
    train(path, steps=2, seed=5)
    train(path, steps=4, resume=True)
    lm.sample(path, length=3, seed=1, backend="numpy")
    assert tr.randn(3).tolist() == expected


@pytest.mark.parametrize("change", [{"dropout": 0.3}, {"seed": 1}, {"lr": 0.01}])
def test_settings_have_an_effect_with_one_layer(change):
    baseline, modified_model = train(layers=1, steps=2), train(layers=1, steps=2, **change)
    assert serialize_arrays(baseline.state_dict()) != serialize_arrays(modified_model.state_dict())


def test_concurrent_training_equals_sequential_training(backend):
    def train_weights(seed):
        return serialize_arrays(
            train(steps=5, dropout=0.2, seed=seed, backend=backend).state_dict()
        )

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train_weights, [1, 2])) == [train_weights(1), train_weights(2)]


def test_best_weights_are_kept_when_validation_gets_worse(path):
    held_out = "aabb" * 10  # the better a model knows "abab", the worse it does here
    model = train(path, text="ab" * 180 + held_out, val_fraction=0.1, lr=0.02, steps=250)
    saved_header = read_header(path)
    assert saved_header["best_step"] < saved_header["step"]
    for model_or_path in (model, path):
        loss = lm.evaluate(model_or_path, text=held_out, backend="numpy").loss
        assert loss == pytest.approx(saved_header["best_loss"])


def test_checkpoint_is_saved_after_the_save_interval(path, monkeypatch):
    saved_steps = []
    monkeypatch.setattr(training, "SAVE_INTERVAL", -1)
    call_before_step(monkeypatch, 4, lambda run: saved_steps.append(read_header(path)["step"]))
    train(path, steps=5)
    assert saved_steps == [3]


def test_nan_stops_training_and_keeps_the_last_checkpoint(backend, path, monkeypatch):
    def inject_nan(run):
        with tr.no_grad():
            run.model.output.bias[0] = float("nan")

    call_before_step(monkeypatch, 115, inject_nan)
    with pytest.raises(FloatingPointError, match=r"diverged.*--lr.*saved at step 112"):
        train(path, steps=130, layers=1, backend=backend)
    assert read_header(path)["step"] == 112
    assert lm.evaluate(path, text=TEXT, backend=backend).loss < 3.4


@pytest.mark.parametrize("lr", [1e4, 1e30, 1e39])
@pytest.mark.parametrize(("steps", "val_fraction"), [(4, 0), (4, 0.05), (30, 0.05)])
def test_huge_learning_rate_never_corrupts_the_checkpoint(lr, steps, val_fraction, backend, path):
    train(path, steps=3, val_fraction=val_fraction, backend=backend)
    original_bytes = path.read_bytes()
    with pytest.raises(FloatingPointError, match="diverged"):
        train(path, steps=steps, lr=lr, resume=True, backend=backend)
    assert path.read_bytes() == original_bytes


def test_full_disk_keeps_the_previous_checkpoint(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    train(path, steps=2)
    original_bytes = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        train(path, steps=4, resume=True)
    assert path.read_bytes() == original_bytes and list(path.parent.iterdir()) == [path]


def test_memory_error_names_the_settings_to_lower(monkeypatch):
    def raise_memory_error(run):
        raise MemoryError

    call_before_step(monkeypatch, 1, raise_memory_error)
    with pytest.raises(MemoryError, match=r"lower --hidden.*--batch-size"):
        train(steps=1)


def test_model_gives_the_same_loss_on_another_backend(backend, path):
    for training_backend, loading_backend in ((backend, "numpy"), ("numpy", backend)):
        model = train(path, steps=10, backend=training_backend, overwrite=True)
        evaluation = lm.evaluate(path, text=TEXT, backend=loading_backend)
        assert evaluation.loss == pytest.approx(lm.evaluate(model, text=TEXT).loss, abs=1e-5)
        assert (
            lm.load(model, loading_backend).backend == loading_backend
            and model.backend == training_backend
        )
        assert (
            train(path, steps=12, backend=loading_backend, resume=True).backend == loading_backend
        )


@pytest.mark.parametrize(
    ("in_header", "in_arrays", "cause"),
    [
        ({"format": 2}, {}, "format 2.*upgrade"),
        ({"kind": "other"}, {}, "not a model"),
        ({"settings": {"hidden": 10**9}}, {}, "corrupt.*sizes"),
        ({"settings": {"layers": "two"}}, {}, "corrupt.*--layers"),
        ({"settings": {"colour": 1}}, {}, "corrupt.*colour"),
        ({"vocabulary": ["a", "a"]}, {}, "corrupt.*duplicate"),
        ({"step": -1}, {}, "corrupt.*step"),
        ({"random": {}}, {}, "corrupt"),
        ({}, {"header": "{"}, "corrupt"),
        ({}, {"best.output.bias": np.full(28, np.nan)}, "corrupt.*best.output.bias"),
        ({}, {"latest.output.bias": np.zeros(3)}, "corrupt.*output.bias"),
        ({}, {"state.c": np.zeros(3)}, "corrupt.*state"),
    ],
)
def test_model_file_is_validated_on_loading(in_header, in_arrays, cause, path):
    train(path, steps=1)
    tr.save(tr.load(path) | {"header": json.dumps(read_header(path) | in_header)} | in_arrays, path)
    with pytest.raises(ValueError, match=cause):
        lm.train(out=path, text=TEXT, steps=2, resume=True)


def test_ids_take_the_smallest_dtype_and_decode_to_the_text():
    for size, dtype in ((256, np.uint8), (257, np.uint16)):
        text = "".join(map(chr, range(size))) * 300  # more than one chunk
        characters = lm.Vocabulary.from_text(text)
        ids = characters.encode("😀" + text)
        assert ids.dtype == dtype and characters.decode(ids) == text


def test_python_documentation_is_long_enough_for_training():
    assert len(load_python_docs()) > 200_000 and "statement" in load_python_docs()


OVERFITTING_OPTIONS = {
    "text": "ab" * 180 + "aabb" * 10,
    "val_fraction": 0.1,
    "lr": 0.02,
    "layers": 1,
}


def test_interrupted_run_with_every_option_is_bit_identical(backend, path, monkeypatch):
    options = {"steps": 20, "dropout": 0.3, "locked_dropout": True, "tie_weights": True}
    options |= {"embedding": 8, "forget_bias": 1, "weight_decay": 0.1, "schedule": "cosine"}
    train(path, patience=2, backend=backend, **options)
    expected = serialize_arrays(tr.load(path))
    call_before_step(monkeypatch, 7, lambda run: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        train(path, patience=2, backend=backend, overwrite=True, **options)
    signal.signal(signal.SIGINT, handler)
    lm.train(out=path, text=TEXT, resume=True, progress=False, backend=backend)
    assert serialize_arrays(tr.load(path)) == expected


def test_patience_ends_a_run_until_it_is_raised(path):
    for patience, resume, steps in ((1, False, 216), (1, True, 216), (2, True, 324)):
        model = train(path, steps=1000, patience=patience, resume=resume, **OVERFITTING_OPTIONS)
        assert (read_header(path)["best_step"], read_header(path)["step"]) == (108, steps)
    assert [entry.step for entry in model.history] == [108, 216, 324]
    assert model.history[0].validation_loss == read_header(path)["best_loss"]
    assert model.history[2].training_loss < model.history[0].training_loss
    assert lm.load(path, "numpy").history == model.history


def test_cosine_schedule_decays_towards_zero(monkeypatch):
    rates = []
    for step in range(1, 5):
        call_before_step(monkeypatch, step, lambda run: rates.append(run.optimizer.lr))
    train(steps=4, lr=0.1, schedule="cosine")
    assert rates == pytest.approx([0.1, 0.08536, 0.05, 0.01464], abs=1e-5)


def test_weight_decay_is_proportional_to_each_weight():
    start, baseline = train(steps=1, lr=1e-12), train(steps=1, lr=0.1)
    decayed = train(steps=1, lr=0.1, weight_decay=2)
    for w, a, b in zip(start.parameters(), baseline.parameters(), decayed.parameters()):
        np.testing.assert_allclose(a.numpy() - b.numpy(), 0.2 * w.numpy(), atol=1e-6)


def test_tied_weights_stay_one_parameter_in_the_file(path):
    lm.train(text=TEXT, out=path, hidden=8, tie_weights=True, steps=1, backend="numpy")
    model = lm.load(path, "numpy")
    assert model.embedding.weight is model.output.weight and model.settings.embedding == 8


@pytest.mark.parametrize(("cell", "gates"), [("lstm", [0, 2, 0, 0]), ("gru", [0, 2, 0])])
def test_forget_bias_goes_to_one_gate_of_each_layer(cell, gates):
    baseline, biased = (train(cell=cell, steps=1, lr=1e-12, forget_bias=b).rnn for b in (0, 2))
    for a, b in zip(baseline.cells, biased.cells):
        np.testing.assert_allclose((b.bias_ih - a.bias_ih).numpy(), np.repeat(gates, 8), atol=1e-6)


def test_locked_dropout_keeps_one_mask_through_time(backend):
    x = tr.ones(5, 3, 40, requires_grad=True, backend=backend)
    y = tr.nn.Dropout(0.5, locked=True)(x)
    y.sum().backward()
    mask = y.numpy()
    assert set(mask.flat) == {0, 2} and (mask == mask[0]).all() and (mask[0, 0] != mask[0, 1]).any()
    assert (x.grad.numpy() == mask).all()


@pytest.mark.parametrize("locked", [False, True])
def test_locked_dropout_masks_the_same_inputs_at_every_time_step(locked, backend):
    layer = tr.nn.GRU(2, 20, 2, batch_first=True, dropout=0.5, locked_dropout=locked).to(backend)
    layer(tr.randn(1, 30, 2))[0].sum().backward()
    assert (layer.weight_ih_l1.grad.numpy() == 0).all(axis=0).any() == locked
