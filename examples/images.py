"""Images of digits, 8 × 8, for three of the examples: read from a file, or generated."""

from __future__ import annotations

import argparse
from typing import NamedTuple

import numpy as np
from common import DEFAULT_FILE_OPTIONS, FileOptions, add_file_options, fail
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]

# This splits UCI's optdigits.tra followed by optdigits.tes at the file boundary, so the training
# and test digits are by different writers.
TEST_FRACTION = 1797 / 5620

# The stroke path for each digit, through points "xy" of a grid 5 wide and 7 high.
STROKES = [
    "20 01 05 26 45 41 20",
    "12 20 26",
    "01 20 41 42 06 46",
    "00 30 41 23 44 36 06",
    "20 04 44 34 32 36",
    "40 00 03 33 45 36 06",
    "30 11 04 16 36 44 33 04",
    "00 40 16",
    "20 01 45 26 05 41 20",
    "42 13 01 20 41 44 26",
]


class Digits(NamedTuple):
    images: Floats  # [N, 8, 8], from 0 for background to 1 for foreground
    labels: Ints  # [N]


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="FILE", help="UCI's optdigits: on each line 64 pixels, then the digit"
    )
    add_file_options(parser, numeric=True)


def load_digits(
    path: str | None, rng: np.random.Generator, options: FileOptions = DEFAULT_FILE_OPTIONS
) -> tuple[Digits, Digits]:
    """Return the training set and the test set, which is about the last third."""
    images, labels = generate_digits(3000, rng) if path is None else read_digits(path, options)
    train_count = round(len(labels) * (1 - TEST_FRACTION))
    if missing_labels := sorted(set(range(10)) - set(labels[:train_count].tolist())):
        fail(
            f"{path}: no {missing_labels[0]} in the {train_count} training rows: "
            "add rows or shuffle"
        )
    return Digits(images[:train_count], labels[:train_count]), Digits(
        images[train_count:], labels[train_count:]
    )


def read_digits(path: str, options: FileOptions = DEFAULT_FILE_OPTIONS) -> Digits:
    from tables import Table  # only --data requires pandas

    table = Table(path, options)
    lines, columns = table.cells.index, table.columns
    if len(columns) != 65:
        table.fail(lines[0], f"expected 64 pixels and a digit, not {len(columns)} columns")
    values = np.array([table.parse_numbers(column) for column in columns]).T
    maxima = np.array([16] * 64 + [9])
    for row, index in np.argwhere((values < 0) | (values > maxima) | (values % 1 != 0)):
        cell = f"{table.cells.iat[row, index]!r} in {table.describe_column(columns[index])}"
        table.fail(lines[row], f"{cell} is not an integer from 0 to {maxima[index]}")
    images = (values[:, :64] / 16).reshape(-1, 8, 8)
    return Digits(images.astype(np.float32), values[:, 64].astype(np.int64))


def generate_digits(count: int, rng: np.random.Generator) -> Digits:
    """Generate digits with random jitter, scale, shear, offset and stroke width."""
    images, labels = np.zeros((count, 8, 8), np.float32), rng.integers(10, size=count)
    y, x = np.indices((8, 8, 1))[:2] - 3.5
    for image, label in zip(images, labels):
        corners = np.array([[int(x) - 2, int(y) - 3] for x, y in STROKES[label].split()])
        corners = corners @ rng.normal(np.eye(2), 0.1) + rng.normal(0, 0.3, corners.shape)
        points = np.linspace(corners[:-1], corners[1:], 8).reshape(-1, 2) + rng.normal(0, 0.3, 2)
        distance = np.hypot(x - points[:, 0], y - points[:, 1]).min(axis=-1)
        image[:] = np.clip(rng.uniform(1.0, 1.5) - distance, 0, 1)
    return Digits(images, labels)


def format_images(images: Floats, titles: list[str], gap: int = 3) -> str:
    """Render images [N, height, width] side by side as text, with a title under each."""
    glyphs = np.array(list(" .:*#"))[np.rint(images * 4).astype(int)]
    rows = [["".join(row) for row in pixel_rows] for pixel_rows in glyphs.swapaxes(0, 1)] + [titles]
    width = max(len(cell) for row in rows for cell in row) + gap
    return "\n".join("".join(cell.ljust(width) for cell in row).rstrip() for row in rows)
