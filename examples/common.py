"""Utilities shared by the examples: arguments, files, progress bars and plots."""

from __future__ import annotations

import argparse
import io
import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from tqdm import tqdm

import tinyrnn as tr

Item = TypeVar("Item")


def fail(message: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {message}")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Create a parser with the common options. Add your own, then call `parse_arguments`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", default="auto", help="numpy, numba, cupy or auto (default)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="run for only a few seconds")
    parser.add_argument("--threads", type=int, help="number of CPU threads")
    parser.add_argument("--plots", default=".", metavar="DIRECTORY", help="where plots are saved")
    return parser


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse the arguments, seed the random number generator, and print the backend's name."""
    args = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # data may be in any script
    try:
        args.backend = tr.zeros(1, backend=args.backend).backend
        tr.manual_seed(args.seed)
        if args.threads is not None:
            tr.set_num_threads(args.threads)
    except (ValueError, RuntimeError) as error:
        fail(str(error))
    print(f"backend: {args.backend}", file=sys.stderr)
    return args


class FileOptions(NamedTuple):
    """How to read a data file. None means that the file's contents decide."""

    encoding: str = "utf-8"
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None


DEFAULT_FILE_OPTIONS = FileOptions()


def add_file_options(parser: argparse.ArgumentParser, numeric: bool = False) -> None:
    """Add the options that `get_file_options` collects: all of them if the file is `numeric`."""
    parser.add_argument("--encoding", default="utf-8", help="of the data (default: UTF-8)")
    parser.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the data has a header row"
    )
    if numeric:
        parser.add_argument(
            "--separator",
            type=lambda text: "\t" if text in ("tab", r"\t") else text,
            choices=[",", ";", "\t", "|", " "],
            metavar="CHARACTER",
            help="between columns: , ; | ' ' or tab",
        )
        parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")


def get_file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(
        **{name: getattr(args, name) for name in FileOptions._fields if name in args}
    )


def read_text(path: str | Path, encoding: str) -> str:
    """Read a text file in normal form NFC, without byte-order marks."""
    try:
        text = Path(path).read_text(encoding)
    except OSError as error:
        fail(f"{path}: {error.strerror}")
    except UnicodeError as error:
        fail(f"{path} is not valid {encoding} ({error}): pass --encoding, such as cp1252 or utf-16")
    except LookupError:
        fail(f"--encoding {encoding!r} is not a known text encoding")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def track_progress(items: Iterable[Item], description: str = "training") -> tqdm[Item]:
    """A progress bar on stderr. Show a loss with `bar.set_postfix(loss=..., refresh=False)`."""
    return tqdm(items, description, leave=False, mininterval=0.2 if sys.stderr.isatty() else 5)


def create_axes(rows: int = 1, columns: int = 1, **options: Any) -> Any:
    """Return the axes from `subplots`, or None if matplotlib is not installed."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("to save a plot: pip install matplotlib", file=sys.stderr)
        return None
    return Figure(layout="constrained", **options).subplots(rows, columns)


def format_label(token: str) -> str:
    """Spell out what the plot's font lacks: a Korean syllable by sound, the rest by code point."""
    from matplotlib import font_manager

    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))

    def format_character(char: str) -> str:
        if font.get_char_index(ord(char)):
            return char
        name = unicodedata.name(char, "")
        return name.split()[-1].lower() if " SYLLABLE " in name else f"U+{ord(char):04X}"

    return "".join(map(format_character, token))


def save_figure(axes: Any, args: argparse.Namespace, name: str) -> None:
    """Save the figure that these axes are in, as NAME.png."""
    path = Path(args.plots) / f"{name}.png"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (axes.flat[0] if hasattr(axes, "flat") else axes).figure.savefig(path, dpi=110)
    except OSError as error:
        print(f"could not save {path}: {error.strerror}", file=sys.stderr)
    else:
        print(f"saved {path}", file=sys.stderr)


def report_score(metric: str, score: float, baseline: float) -> None:
    """Print the score on held-out data and the baseline's score."""
    decimals = 2 if baseline == 0 or baseline >= 0.095 else 3
    print(f"{metric} {score:.{decimals}f} (baseline {baseline:.{decimals}f})")
