"""The settings of a model and its training, with their defaults and their limits."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

from tinyrnn import nn
from tinyrnn.lm.vocabulary import VOCABULARIES

LAYERS: dict[str, Callable[..., nn.Recurrent]] = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
DEFAULT_EPOCHS = 10
SCHEDULES = ("constant", "cosine")
MUTABLE_ON_RESUME = ("dropout", "lr", "weight_decay", "schedule", "patience", "epochs", "steps")


@dataclasses.dataclass
class Settings:
    """Each is a keyword of `train` and a flag of `tinyrnn train`."""

    cell: str = "lstm"
    layers: int = 2
    hidden: int = 128
    embedding: int = 64
    dropout: float = 0.0
    batch_size: int = 50
    seq_length: int = 50
    lr: float = 2e-3
    epochs: int | None = None  # training ends at the lower of these two limits;
    steps: int | None = None  # with neither, after DEFAULT_EPOCHS
    val_fraction: float = 0.05
    seed: int = 0
    weight_decay: float = 0.0
    schedule: str = "constant"
    patience: int = 0  # validations without a new best that end the run; 0 is no limit
    locked_dropout: bool = False
    tie_weights: bool = False
    forget_bias: float = 0.0
    tokens: str = "char"
    max_words: int = 10000
    lines: bool = False

    def __post_init__(self) -> None:
        self.cell = validate_choice("cell", self.cell, LAYERS)
        self.tokens = validate_choice("tokens", self.tokens, VOCABULARIES)
        self.schedule = validate_choice("schedule", self.schedule, SCHEDULES)
        for name in ("layers", "hidden", "embedding", "batch_size", "seq_length", "max_words"):
            setattr(self, name, validate_int(name, getattr(self, name), minimum=1))
        for name in ("epochs", "steps"):
            if getattr(self, name) is not None:
                setattr(self, name, validate_int(name, getattr(self, name), minimum=1))
        for name in ("dropout", "val_fraction"):
            value = getattr(self, name)
            setattr(
                self,
                name,
                validate_float(name, value, "at least 0 and below 1", lambda x: 0 <= x < 1),
            )
        self.lr = validate_float("lr", self.lr, "above 0", lambda x: x > 0)
        self.weight_decay = validate_float(
            "weight_decay", self.weight_decay, "0 or more", lambda x: x >= 0
        )
        self.forget_bias = validate_float("forget_bias", self.forget_bias, "finite", math.isfinite)
        for name in ("seed", "patience"):
            setattr(self, name, validate_int(name, getattr(self, name), minimum=0))
        for name in ("locked_dropout", "tie_weights", "lines"):
            if not isinstance(value := getattr(self, name), bool):
                raise ValueError(f"{name} must be True or False, got {value!r}")

    @classmethod
    def for_new_run(cls, overrides: dict[str, Any]) -> Settings:
        """Return the settings of a new run. Raises ValueError for one that would have no effect."""
        settings = cls(**overrides)
        if settings.tie_weights and "embedding" not in overrides:
            settings.embedding = settings.hidden
        if settings.locked_dropout and not settings.dropout:
            raise ValueError("--locked-dropout requires a dropout probability, as in --dropout 0.2")
        if "max_words" in overrides and settings.tokens != "word":
            raise ValueError("--max-words requires --tokens word")
        if "seq_length" in overrides and settings.lines:
            raise ValueError("--lines trains on whole lines, so it takes no --seq-length")
        return settings

    def compute_learning_rate(self, step: int, total: int) -> float:
        """Return the learning rate after `step` of `total` steps."""
        if self.schedule == "cosine":
            return self.lr * (1 + math.cos(math.pi * step / total)) / 2
        return self.lr

    def count_total_steps(self, steps_per_epoch: int) -> int:
        if self.epochs is None:
            return self.steps or DEFAULT_EPOCHS * steps_per_epoch
        return min(self.epochs * steps_per_epoch, self.steps or self.epochs * steps_per_epoch)

    def apply_resume_overrides(self, overrides: dict[str, Any]) -> Settings:
        """Return these saved settings with `overrides` applied, for a resumed run."""
        if "epochs" in overrides or "steps" in overrides:
            overrides = {"epochs": None, "steps": None} | overrides
        settings = dataclasses.replace(self, **overrides)
        for name in overrides:
            if name not in MUTABLE_ON_RESUME and getattr(settings, name) != getattr(self, name):
                raise ValueError(
                    f"this run began with {format_flag(name)} {getattr(self, name)}, which "
                    f"--resume cannot change to {getattr(settings, name)}"
                )
        return settings


def format_flag(name: str) -> str:
    """Return the command-line name of a setting: batch_size is --batch-size."""
    return "--" + name.replace("_", "-")


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if str(value).lower() not in choices:
        raise ValueError(f"{format_flag(name)} must be one of {', '.join(choices)}, got {value!r}")
    return str(value).lower()


def validate_int(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{format_flag(name)} must be an integer >= {minimum}, got {value!r}")
    return int(value)


def validate_float(
    name: str, value: Any, requirement: str, is_valid: Callable[[float], bool]
) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and is_valid(value)):
        raise ValueError(
            f"{format_flag(name)} must be a number that is {requirement}, got {value!r}"
        )
    return float(value)
