"""A new run that starts from a trained model, whose vocabulary grows to fit the new text."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyrnn.lm.model import LanguageModel
from tinyrnn.lm.settings import Settings, format_flag

ARCHITECTURE = ("tokens", "cell", "layers", "hidden", "embedding", "tie_weights", "forget_bias")


def inherit_settings(base_settings: Settings, overrides: dict[str, Any]) -> Settings:
    """Return the architecture and `lines` of `base_settings`, with `overrides` applied."""
    inherited_settings = {name: getattr(base_settings, name) for name in (*ARCHITECTURE, "lines")}
    settings = Settings.for_new_run(inherited_settings | overrides)
    for name in ARCHITECTURE:
        if getattr(settings, name) != getattr(base_settings, name):
            raise ValueError(
                f"that model has {format_flag(name)} {getattr(base_settings, name)}, "
                f"which --init-from cannot change to {getattr(settings, name)}"
            )
    return settings


def inherit_weights(base_model: LanguageModel, model: LanguageModel) -> None:
    """Copy every weight. The rows of new tokens, which come last, keep their random values."""
    weights = {name: weight.numpy() for name, weight in model.state_dict().items()}
    # A new token starts with the lowest bias, so that it takes little probability from the others.
    weights["output.bias"][:] = np.min(base_model.output.state_dict()["bias"].numpy())
    for name, weight in base_model.state_dict().items():
        weights[name][: len(weight)] = weight.numpy()
    model.load_state_dict(weights)
