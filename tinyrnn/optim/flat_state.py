"""An optimizer's `state_dict` of one parameter group as named arrays, as model files store it.

The names are those of the settings, "steps", and "INDEX.SLOT" for each slot of each parameter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# The settings that are omitted when they are zero.
OPTIONAL_SETTINGS = ("amsgrad", "centered", "dampening", "initial_accumulator_value", "lr_decay")


def flatten_state_dict(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    (group,), states = state_dict["param_groups"], state_dict["state"]
    arrays = {
        name: np.array(value)
        for name, value in group.items()
        if name != "params" and (value or name not in OPTIONAL_SETTINGS)
    }
    arrays["steps"] = np.array([state["step"] for state in states.values()])
    for index, state in states.items():
        arrays |= {f"{index}.{name}": slot for name, slot in state.items() if name != "step"}
    return arrays


def unflatten_state_dict(arrays: Mapping[str, Any], setting_names: Sequence[str]) -> dict[str, Any]:
    states = {index: {"step": step} for index, step in enumerate(arrays["steps"])}
    # RMSprop's momentum is optional too. SGD's state is still identified by "nesterov".
    group: dict[str, Any] = {n: 0 for n in setting_names if n in (*OPTIONAL_SETTINGS, "momentum")}
    for name, array in arrays.items():
        index, _, slot_name = name.partition(".")
        if name in setting_names:
            group[name] = np.asarray(array).tolist()
        elif index.isdecimal() and int(index) in states:
            states[int(index)][slot_name] = array
        elif name != "steps":
            raise ValueError(f"{name!r} is unknown")
    return {"state": states, "param_groups": [{**group, "params": list(states)}]}
