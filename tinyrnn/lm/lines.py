"""Independent lines, such as names: each is read from a zero state, between two newlines."""

from __future__ import annotations

import numpy as np

from tinyrnn.arrays import Array

IGNORE_INDEX = -100  # the target that cross_entropy ignores
MAX_LINE_LENGTH = 2000  # tokens, in training and in a sample


def frame_lines(text: str) -> str:
    """Return the non-blank lines, stripped, with a newline before the first and after each."""
    return "\n" + "".join(line.strip() + "\n" for line in text.split("\n") if line.strip())


class Lines:
    """The lines in the ids of a `frame_lines` result. `lengths` include each line's newline."""

    def __init__(self, ids: Array) -> None:
        ends = np.flatnonzero(ids == ids[0])
        self.ids, self.starts, self.lengths = ids, ends[:-1], np.diff(ends)

    def __len__(self) -> int:
        return len(self.starts)

    def get_batch(
        self, line_indices: Array, start: int = 0, stop: int = MAX_LINE_LENGTH
    ) -> tuple[Array, Array]:
        """Return the inputs and targets [T, B] of these lines, for time steps `start` to `stop`.

        Inputs past the end of a line are arbitrary, and their targets are IGNORE_INDEX.
        """
        t = np.arange(start, min(stop, self.lengths[line_indices].max()))[:, None]
        indices = self.starts[line_indices] + t
        inputs, next_ids = self.ids.take([indices, indices + 1], mode="clip").astype(np.int64)
        return inputs, np.where(t < self.lengths[line_indices], next_ids, IGNORE_INDEX)

    def split_validation(self, fraction: float) -> tuple[Array, Array]:
        """Return the ids of the training lines and of the validation lines.

        Lists are often sorted, so the split is random, though the same for every seed. All
        copies of a line go to one side, or validation would reward memorizing it.
        """
        line_ids: dict[bytes, int] = {}
        lines = (self.ids[a : a + n].tobytes() for a, n in zip(self.starts, self.lengths))
        distinct_ids = [line_ids.setdefault(line, len(line_ids)) for line in lines]
        is_validation_line = np.random.default_rng(0).permutation(len(line_ids)) < int(
            fraction * len(line_ids)
        )
        is_validation = np.repeat(
            is_validation_line[distinct_ids], self.lengths
        )  # for each id but the first
        return self.ids[np.append(True, ~is_validation)], self.ids[np.append(True, is_validation)]
