"""The `tinyrnn` command: arguments and messages only. Results go to stdout, the rest to stderr.

An omitted flag is not passed on, so each default is that of the Python function.
"""

from __future__ import annotations

import argparse
import io
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import tinyrnn as tr
from tinyrnn.backend import BackendUnavailable, get_backend, list_backends
from tinyrnn.console import log_message, write_output

USER_ERRORS = (
    ValueError,
    OSError,
    MemoryError,
    FloatingPointError,
    ImportError,
    BackendUnavailable,
)


def run_train(**options: Any) -> None:
    from tinyrnn import lm
    from tinyrnn.lm.interrupts import list_termination_signals

    for number in set(list_termination_signals()) - {signal.SIGINT}:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    lm.train(**options)


def run_sample(model: str, backend: str = "auto", **options: Any) -> None:
    from tinyrnn import lm
    from tinyrnn.lm.progress import describe_backend

    chunks = lm.stream(model, backend=backend, **options)
    log_message(describe_backend(backend))
    for chunk in chunks:
        write_output(chunk)
    write_output("\n")


def run_evaluate(
    model: str, files: list[str], backend: str = "auto", as_json: bool = False, **options: Any
) -> None:
    import json

    from tinyrnn import lm
    from tinyrnn.lm.progress import describe_backend
    from tinyrnn.lm.vocabulary import format_tokens

    loaded_model = lm.load(model, backend)
    result, unit = (
        lm.evaluate(loaded_model, files, progress=True, **options),
        loaded_model.vocabulary.unit,
    )
    log_message(describe_backend(backend))
    if result.unknown:
        outcome = "scored as <unk>" if unit == "word" else "skipped"
        log_message(
            f"{outcome}, not in the model's vocabulary: {format_tokens(result.unknown_tokens)}"
        )
    if as_json:
        keys = ("loss", "bits", "perplexity", "tokens", "unknown")
        write_output(json.dumps({key: getattr(result, key) for key in keys}) + "\n")
    else:
        write_output(
            f"loss {result.loss:.4f} nats ({result.bits:.4f} bits) a {unit}, perplexity "
            f"{result.perplexity:.2f}; {result.tokens:,} scored, {result.unknown:,} unknown\n"
        )


def run_inspect(**options: Any) -> None:
    from tinyrnn import views

    findings = views.inspect(progress=True, **options)
    write_output("".join(f"{finding}\n" for finding in findings))


def run_assign(**options: Any) -> None:
    from tinyrnn.teach import commands

    commands.run_assign(**options)


def run_grade(**options: Any) -> None:
    from tinyrnn.teach import commands

    commands.run_grade(**options)


def run_script(script: str, arguments: Sequence[str] = (), backend: str = "cpu") -> None:
    from tinyrnn.compat import alias

    if script.endswith(".ipynb"):
        raise ValueError(
            f"{script} is a notebook: start it with `import tinyrnn; tinyrnn.replace_torch()`"
        )
    open(script, "rb").close()  # a missing file is our error, and not the script's
    alias.replace_torch(backend)
    sys.exit(alias.run_script(script, list(arguments)))


def run_backends() -> None:
    names = list(list_backends())
    for name in names:
        try:
            backend = get_backend(name)
            backend.self_test()
            status = f"works: {backend.describe()}"
        except (BackendUnavailable, ImportError) as error:
            status = f"unavailable: {format_error(error)}"
        write_output(f"{name:{max(map(len, names))}}  {status}\n")
    write_output(f"auto chooses {get_backend('auto').name}\n")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tinyrnn: {message} (see {self.prog} --help)\n")


def make_parser() -> Parser:
    parser = Parser(prog="tinyrnn", description="Recurrent language models, and assignments.")
    parser.add_argument("--version", action="version", version=f"tinyrnn {tr.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(name: str, function: Callable[..., None], summary: str) -> Callable[..., Any]:
        subparser = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        subparser.set_defaults(function=function)
        return subparser.add_argument

    def add_encoding_option(add: Callable[..., Any]) -> None:
        add("--encoding", metavar="NAME", help="of the text, as cp1252 or utf-16 (default: UTF-8)")

    def add_backend_options(add: Callable[..., Any]) -> None:
        add("--backend", metavar="NAME", help="numpy, numba or cupy (default: auto, the fastest)")
        add("--threads", **int_option, help="CPU threads to use (default: every core)")

    int_option: dict[str, Any] = {"type": int, "metavar": "N"}
    float_option: dict[str, Any] = {"type": float, "metavar": "X"}

    add = add_command("train", run_train, "train a model on text")
    add(
        "files", nargs="*", metavar="FILE", help="files or directories (default: Python's own help)"
    )
    add("--out", required=True, metavar="MODEL", help="the model file to write, as model.npz")
    add("--tokens", metavar="KIND", help="char, byte or word (default: char)")
    add("--max-words", **int_option, help="words to keep, the most frequent first (default: 10000)")
    add("--lines", action="store_true", help="each line is a sequence, as in a list of names")
    add("--init-from", metavar="MODEL", help="fine-tune this model on the text")
    add("--cell", metavar="NAME", help="lstm, gru or rnn (default: lstm)")
    add("--layers", **int_option, help="recurrent layers (default: 2)")
    add("--hidden", **int_option, help="units in each layer (default: 128)")
    add("--embedding", **int_option, help="dimension of a token's embedding (default: 64)")
    add(
        "--dropout",
        **float_option,
        help="dropout probability of each layer's output (default: 0.0)",
    )
    add("--locked-dropout", action="store_true", help="use one dropout mask for a whole window")
    add("--tie-weights", action="store_true", help="share the embedding with the output layer")
    add(
        "--forget-bias", **float_option, help="added to the initial forget-gate bias (default: 0.0)"
    )
    add("--batch-size", **int_option, help="sequences in each batch (default: 50)")
    add("--seq-length", **int_option, help="time steps of truncated BPTT (default: 50)")
    add("--lr", **float_option, help="Adam's learning rate (default: 0.002)")
    add("--schedule", metavar="NAME", help="of --lr: constant or cosine (default: constant)")
    add("--weight-decay", **float_option, help="AdamW's weight decay (default: 0.0)")
    add("--patience", **int_option, help="stop after N validations with no new best (default: 0)")
    add("--epochs", **int_option, help="total passes over the text (10, unless --steps is given)")
    add("--steps", **int_option, help="total steps; with --epochs, the lower limit applies")
    add("--val-fraction", **float_option, help="fraction of the text to hold out (default: 0.05)")
    add("--seed", **int_option, help="for initial weights, dropout and line order (default: 0)")
    add("--resume", action="store_true", help="continue the run in MODEL")
    add("--overwrite", action="store_true", help="replace MODEL if it exists")
    add_encoding_option(add)
    add_backend_options(add)

    add = add_command("sample", run_sample, "generate text with a model")
    add("model", metavar="MODEL", help="a file that train wrote")
    add("--prime", metavar="TEXT", help="the text to start from")
    add("--length", **int_option, help="tokens to generate (default: 500)")
    add("--temperature", **float_option, help="divides the logits; 0 is greedy (default: 1.0)")
    add("--top-k", **int_option, help="sample from the N most probable tokens only")
    add("--top-p", **float_option, help="sample from the fewest tokens whose probability reaches X")
    add("--beam", **int_option, help="use beam search with width N instead of sampling")
    add(
        "--seed",
        **int_option,
        help="the same seed gives the same text (default: a new one each time)",
    )
    add_backend_options(add)

    add = add_command("eval", run_evaluate, "measure how well a model predicts a text")
    add("model", metavar="MODEL", help="a file that train wrote")
    add("files", nargs="+", metavar="FILE", help="the files or directories to score")
    add("--json", action="store_true", dest="as_json", help="print the result as JSON")
    add_encoding_option(add)
    add_backend_options(add)

    add = add_command(
        "inspect", run_inspect, "write a page that shows what a model's cells do on a text"
    )
    add("model", metavar="MODEL", help="a file that train wrote")
    add("files", nargs="+", metavar="FILE", help="the files or directories to read")
    add("--out", metavar="PAGE", help="the page to write (default: report.html)")
    add("--overwrite", action="store_true", help="replace PAGE even if it is not a tinyrnn report")
    match = {"action": "append", "dest": "patterns", "metavar": "REGEX"}
    add("--match", **match, help="also look for a unit that tracks this; may be repeated")
    add("--start", **int_option, help="the first token to show (default: mid-way in a long text)")
    add("--length", **int_option, help="tokens to show (default: up to 6000)")
    add_encoding_option(add)
    add_backend_options(add)

    add = add_command("run", run_script, "run a PyTorch script, with `torch` meaning tinyrnn")
    add("--backend", metavar="NAME", help="of new tensors (default: the fastest on the CPU)")
    add("--threads", **int_option, help="CPU threads to use (default: every core)")
    add("script", metavar="SCRIPT", help="a Python file")
    remainder = add("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="for the script")
    remainder.required = False

    add = add_command("assign", run_assign, "make the handout and the autograder of an assignment")
    add("assignment", metavar="ASSIGNMENT", help="the teacher's directory")
    add("--out", required=True, metavar="DIR", help="where to write handout/ and autograder.zip")
    add("--overwrite", action="store_true", help="replace them if they exist")

    add = add_command("grade", run_grade, "grade a student's file, or a directory of them")
    add("assignment", metavar="ASSIGNMENT", help="the teacher's directory")
    add("submission", metavar="SUBMISSION", help="a file, or a directory with one for each student")
    add("--json", action="store_true", dest="as_json", help="print Gradescope's results format")
    add("--out", metavar="FILE.csv", help="write the table of scores here")
    add("--overwrite", action="store_true", help="replace FILE.csv even if grade did not write it")
    add("--no-sandbox", action="store_false", dest="sandbox", help="run submissions unconfined")

    add_command("backends", run_backends, "list the backends, and why any is unavailable")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a model may generate any script, in any locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    options = vars(make_parser().parse_args(arguments or ["--help"]))
    try:
        if "threads" in options:
            tr.set_num_threads(options.pop("threads"))
        options.pop("function")(**options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except USER_ERRORS as error:
        log_message(f"tinyrnn: {format_error(error)}")
        return 1
    return 0


def format_error(error: Exception) -> str:
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(message.splitlines())
