"""A tokenized text, split into training batches and a validation set."""

from __future__ import annotations

import hashlib
import math

import numpy as np

from tinyrnn import Tensor
from tinyrnn.arrays import Array
from tinyrnn.data import windows
from tinyrnn.engine.functions import tensor
from tinyrnn.lm.lines import MAX_LINE_LENGTH, Lines
from tinyrnn.lm.settings import Settings
from tinyrnn.lm.vocabulary import Vocabulary

MIN_VALIDATION_SIZE = 10  # tokens: with fewer, noise would select the best weights


def make_corpus(text: str, vocabulary: Vocabulary, settings: Settings) -> Corpus:
    ids, unit = vocabulary.encode(text), vocabulary.unit
    if len(ids) < 2:
        raise ValueError(f"training requires at least 2 {unit}s, and the text has {len(ids)}")
    return (LineCorpus if settings.lines else Corpus)(ids, unit, settings)


class Corpus:
    """One long text, whose end is held out.

    `training` is ids, `validation` is ids or None, and `notes` are for the user.
    """

    def __init__(self, ids: Array, unit: str, settings: Settings) -> None:
        self.hash = hashlib.sha256(ids.data).hexdigest()
        self.size, self.unit, self.settings = len(ids), unit, settings
        self.notes: list[str] = []
        self.validation: Array | None
        self.training, self.validation = self.split_validation(ids)
        if len(self.validation) < MIN_VALIDATION_SIZE:
            self.training, self.validation = ids, None
            if settings.val_fraction:
                self.notes.append(
                    "the text is too short for a validation set, so there is no validation"
                )
        self.steps_per_epoch = self.prepare_batches()

    def split_validation(self, ids: Array) -> tuple[Array, Array]:
        training_size = max(2, len(ids) - int(len(ids) * self.settings.val_fraction))
        return ids[:training_size], ids[training_size:]

    def prepare_batches(self) -> int:
        """Set up the batches and `max_batch_tokens`, and return the number of steps per epoch."""
        settings, target_count = self.settings, len(self.training) - 1
        T = min(settings.seq_length, target_count)
        B = min(settings.batch_size, target_count // T)
        if (settings.batch_size, settings.seq_length) != (B, T):
            self.notes.append(
                f"the text is short, so training uses a smaller batch and window: {B} × {T} "
                f"{self.unit}s, not {settings.batch_size} × {settings.seq_length}"
            )
        self.max_batch_tokens = B * T
        self.windows = windows(self.training, B, T, batch_first=False)
        return len(self.windows)

    def get_batch(self, step: int) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets [T, B] that follow `step` completed steps."""
        return self.windows[step % self.steps_per_epoch]

    def continues_previous(self, step: int) -> bool:
        """Return whether that batch continues the previous one, and so keeps its hidden state."""
        return step % self.steps_per_epoch > 0


class LineCorpus(Corpus):
    """Independent lines. A batch is whole lines, shuffled in each epoch."""

    def split_validation(self, ids: Array) -> tuple[Array, Array]:
        lines = Lines(ids)
        if lines.lengths.max() > MAX_LINE_LENGTH:
            raise ValueError(
                f"--lines takes lines of up to {MAX_LINE_LENGTH:,} {self.unit}s, and one has "
                f"{lines.lengths.max():,}: for continuous text, omit --lines"
            )
        return lines.split_validation(self.settings.val_fraction)

    def prepare_batches(self) -> int:
        self.lines = Lines(self.training)
        batch_size = min(len(self.lines), self.settings.batch_size)
        self.max_batch_tokens = batch_size * int(self.lines.lengths.max())
        self.epoch, self.order = -1, np.arange(0)
        validation_count = 0 if self.validation is None else len(Lines(self.validation))
        self.notes.append(f"lines: {len(self.lines):,} to train on, {validation_count:,} held out")
        return math.ceil(len(self.lines) / self.settings.batch_size)

    def get_batch(self, step: int) -> tuple[Tensor, Tensor]:
        (epoch, i), B = divmod(step, self.steps_per_epoch), self.settings.batch_size
        if epoch != self.epoch:  # seeded by the epoch, so a resumed run has the same order
            random = np.random.default_rng([self.settings.seed, epoch])
            self.epoch, self.order = epoch, random.permutation(len(self.lines))
        inputs, targets = self.lines.get_batch(self.order[i * B : (i + 1) * B])
        return tensor(inputs), tensor(targets)

    def continues_previous(self, step: int) -> bool:
        return False
