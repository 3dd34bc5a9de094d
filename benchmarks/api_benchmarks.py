"""Time each API against PyTorch's equivalent, on a typical input and on one ten times as large.

`prepare_NAME(library, scale)` does the set-up and returns the function to time. `library` is
tinyrnn or torch. Pass NAMEs on the command line to run only those benchmarks.
"""

from __future__ import annotations

import gc
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import with_torch
from run import format_milliseconds, print_heading, print_row
from workloads import SAMPLING

import tinyrnn as tr
from tinyrnn import data, lm, teach, views
from tinyrnn.lm.text import load_python_docs, read_text_file

TimedCall = Callable[[], Any]
ASSIGNMENT = Path(__file__).parents[1] / "examples/assignments/bptt"
temporary_directory = tempfile.TemporaryDirectory()
OUTPUT_DIRECTORY, generator = Path(temporary_directory.name), np.random.default_rng(0)


def make_text(size: int) -> str:
    letters = "".join(
        c for c in load_python_docs().lower() if "\n" <= c <= "z" and c not in "<>@`^\\"
    )
    return (letters * (size // len(letters) + 1))[:size]


MODEL = lm.train(text=make_text(300_000), steps=20, val_fraction=0, progress=False)
TORCH_MODEL = with_torch.build_model(SAMPLING, "cpu", torch.get_num_threads())  # MODEL's size


def move_to_backend(library: Any, value: Any) -> Any:
    return value.to("numba") if library is tr else value


def prepare_loading_text(library: Any, scale: int) -> TimedCall:
    (path := OUTPUT_DIRECTORY / "text.txt").write_text(make_text(1_000_000 * scale), "utf-8")

    def encode_with_dict() -> Any:
        text = path.read_text("utf-8")
        ids = {c: i for i, c in enumerate(sorted(set(text)))}
        return torch.tensor([ids[c] for c in text])

    return (
        encode_with_dict
        if library is torch
        else lambda: lm.Vocabulary.from_text(t := read_text_file(path, "utf-8")).encode(t)
    )


def prepare_data_loader(library: Any, scale: int) -> TimedCall:
    examples = list(zip(library.randn(5000 * scale, 20), range(5000 * scale)))
    loader = (data if library is tr else torch.utils.data).DataLoader(examples, 32, shuffle=True)
    return lambda: list(loader)


def prepare_padding(library: Any, scale: int) -> TimedCall:
    sequences = [library.arange(int(length)) for length in generator.integers(1, 50, 64 * scale)]
    return lambda: (
        data.pad(sequences) if library is tr else torch.nn.utils.rnn.pad_sequence(sequences, True)
    )


def prepare_evaluation(library: Any, scale: int) -> TimedCall:
    text, ids = make_text(50_000 * scale), torch.randint(60, (50_000 * scale // 48, 48))

    def evaluate_in_windows() -> None:
        state = None
        with torch.inference_mode():
            for window in ids.split(50):
                output, state = TORCH_MODEL.rnn(TORCH_MODEL.embedding(window), state)
                logits = TORCH_MODEL.output(output).flatten(0, 1)
                torch.nn.functional.cross_entropy(logits, window.flatten()).item()

    return evaluate_in_windows if library is torch else lambda: lm.evaluate(MODEL, text=text)


def prepare_log_probabilities(library: Any, scale: int) -> TimedCall:
    text, ids = make_text(1000 * scale), torch.randint(60, (1000 * scale, 1))

    def compute_log_probabilities() -> Any:
        with torch.inference_mode():
            output, _ = TORCH_MODEL.rnn(TORCH_MODEL.embedding(ids))
            log_p = TORCH_MODEL.output(output[:, 0]).log_softmax(1)
            return list(zip(text, log_p.gather(1, ids)[:, 0].tolist()))

    return (
        compute_log_probabilities if library is torch else lambda: lm.log_probabilities(MODEL, text)
    )


def prepare_beam_search(library: Any, scale: int) -> TimedCall:
    def run_beam_search() -> None:
        tokens, scores, state = torch.zeros(1, dtype=torch.int64), torch.zeros(1), None
        with torch.inference_mode():
            for _ in range(100 * scale):
                output, state = TORCH_MODEL.rnn(TORCH_MODEL.embedding(tokens[None]), state)
                log_p = scores[:, None] + TORCH_MODEL.output(output[0]).log_softmax(1)
                scores, top_indices = log_p.flatten().topk(8)
                tokens = top_indices % 65
                state = tuple(tensor[:, top_indices // 65] for tensor in state)

    return (
        run_beam_search
        if library is torch
        else lambda: lm.sample(MODEL, length=100 * scale, beam=8)
    )


def prepare_saving(library: Any, scale: int) -> TimedCall:
    layer = library.nn.LSTM(128, 128, 2 * scale)
    return lambda: library.save(layer.state_dict(), OUTPUT_DIRECTORY / "weights")


def prepare_loading(library: Any, scale: int) -> TimedCall:
    prepare_saving(library, scale)()
    layer = library.nn.LSTM(128, 128, 2 * scale)
    return lambda: layer.load_state_dict(library.load(OUTPUT_DIRECTORY / "weights"))


def prepare_clipping_and_adam(library: Any, scale: int) -> TimedCall:
    layer = move_to_backend(library, library.nn.LSTM(128, 128, 2 * scale))
    layer(library.randn(2, 2, 128))[0].sum().backward()
    optimizer = library.optim.Adam(layer.parameters())
    return lambda: (library.nn.utils.clip_grad_norm_(layer.parameters(), 1), optimizer.step())


def run_torch_lstm_loop(x: Any, cell: Any, retain_grads: bool) -> None:
    """Run an LSTM one time step at a time. `retain_grads` keeps the gradients that a probe does."""
    h = c = torch.zeros(x.shape[1], cell.hidden_size)
    outputs, linear = [], torch.nn.functional.linear
    for x_t in x:
        W_ih, W_hh, b_ih, b_hh = weights = [p[:] if retain_grads else p for p in cell.parameters()]
        i, f, g, o = (linear(x_t, W_ih, b_ih) + linear(h, W_hh, b_hh)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        outputs.append(h := o.sigmoid() * c.tanh())
        for tensor in (h, c, *weights) if retain_grads else ():
            tensor.retain_grad()
    torch.stack(outputs).sum().backward()


def prepare_unrolled(library: Any, scale: int) -> TimedCall:
    x, cell = library.randn(50 * scale, 32, 64), torch.nn.LSTMCell(64, 128)
    layer = tr.nn.LSTM(64, 128, unroll=True).to("numba")
    return lambda: (
        layer(x)[0].sum().backward() if library is tr else run_torch_lstm_loop(x, cell, False)
    )


def prepare_probe(library: Any, scale: int) -> TimedCall:
    x, cell = library.randn(50 * scale, 8, 64), torch.nn.LSTMCell(64, 128)
    layer = tr.nn.LSTM(64, 128).to("numba")

    def run_with_probe() -> Any:
        with tr.probe(layer) as p:
            layer(x)[0].sum().backward()
        return p.state_grads

    return run_with_probe if library is tr else lambda: run_torch_lstm_loop(x, cell, True)


def build_scalar_chain(library: Any, length: int) -> Any:
    x = y = library.tensor(0.5, requires_grad=True)
    for _ in range(length // 3):
        y = library.tanh(y * x + 1.0)
    return y


def prepare_scalar_chain(library: Any, scale: int) -> TimedCall:
    return lambda: build_scalar_chain(library, 10_000 * scale).backward()


def prepare_slices_in_a_loop(library: Any, scale: int) -> TimedCall:
    x = library.randn(200 * scale, 32, 16, requires_grad=True)
    return lambda: library.stack([x[t] for t in range(len(x))]).sum().backward()


def prepare_writes_in_a_loop(library: Any, scale: int) -> TimedCall:
    out, one = library.zeros(500 * scale, 64), library.ones(64)

    def fill_rows() -> None:
        for t in range(len(out)):
            out[t] = one

    return fill_rows


def prepare_attention(library: Any, scale: int) -> TimedCall:
    q, k = (
        library.nn.Parameter(move_to_backend(library, library.randn(32 * scale, 20, 128)))
        for _ in range(2)
    )
    return lambda: (library.nn.functional.softmax(q @ k.transpose(1, 2), 2) @ k).sum().backward()


def prepare_feed_forward(library: Any, scale: int) -> TimedCall:
    nn, x, y = library.nn, library.randn(64 * scale, 64), library.arange(64 * scale) % 10
    layers = nn.Linear(64, 256), nn.LayerNorm(256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, 10)
    model = move_to_backend(library, nn.Sequential(*layers))
    return lambda: nn.functional.cross_entropy(model(x), y).backward()


def prepare_gradcheck(library: Any, scale: int) -> TimedCall:
    x = library.randn(20 * scale, dtype=library.float64, requires_grad=True)
    return lambda: (tr if library is tr else torch.autograd).gradcheck(library.tanh, [x])


def prepare_draw(library: Any, scale: int) -> TimedCall:
    y = build_scalar_chain(tr, 1000 * scale)
    return lambda: str(views.draw(y))


def prepare_backward_steps(library: Any, scale: int) -> TimedCall:
    return lambda: [step.grads for step in tr.backward_steps(build_scalar_chain(tr, 1000 * scale))]


def prepare_inspect(library: Any, scale: int) -> TimedCall:
    text = make_text(100_000 * scale)
    return lambda: views.inspect(MODEL, out=OUTPUT_DIRECTORY / "report.html", text=text)


def prepare_grade(library: Any, scale: int) -> TimedCall:
    (submissions_directory := OUTPUT_DIRECTORY / f"class{scale}").mkdir()
    for student in range(scale):
        shutil.copy(ASSIGNMENT / "solution.py", submissions_directory / f"{student}.py")
    return lambda: teach.grade_class(ASSIGNMENT, submissions_directory)


COMPARED_BENCHMARKS = [
    prepare_loading_text,
    prepare_data_loader,
    prepare_padding,
    prepare_evaluation,
    prepare_log_probabilities,
    prepare_beam_search,
    prepare_saving,
    prepare_loading,
    prepare_clipping_and_adam,
    prepare_unrolled,
    prepare_probe,
    prepare_scalar_chain,
    prepare_slices_in_a_loop,
    prepare_writes_in_a_loop,
    prepare_attention,
    prepare_feed_forward,
    prepare_gradcheck,
]
TINYRNN_ONLY_BENCHMARKS = [prepare_draw, prepare_backward_steps, prepare_inspect, prepare_grade]


def measure_seconds(call: TimedCall) -> float:
    """The median time of the calls after a warm-up call, or the warm-up's if it exceeds 2 s."""
    times: list[float] = []
    time.sleep(0.15)  # until the other library's threads stop spinning
    while sum(times) < 2 and (len(times) < 4 or sum(times[1:]) < 0.2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


if __name__ == "__main__":
    gc.freeze()  # so that garbage collection skips the objects that the imports created
    print_heading("API", "ms", "PyTorch, ms", "ratio", "× 10: ms", "PyTorch, ms", "ratio")
    for prepare in COMPARED_BENCHMARKS + TINYRNN_ONLY_BENCHMARKS:
        name = prepare.__name__.removeprefix("prepare_")
        if name in (sys.argv[1:] or [name]):
            cells: list[str] = []
            for scale in (1, 10):
                tinyrnn_seconds = measure_seconds(prepare(tr, scale))
                cells.append(format_milliseconds(tinyrnn_seconds))
                if prepare in COMPARED_BENCHMARKS:
                    torch_seconds = measure_seconds(prepare(torch, scale))
                    ratio = tinyrnn_seconds / torch_seconds
                    cells += [format_milliseconds(torch_seconds), f"{ratio:.2f}"]
                else:
                    cells += ["", ""]
            print_row(name.replace("_", " "), *cells)
    temporary_directory.cleanup()
