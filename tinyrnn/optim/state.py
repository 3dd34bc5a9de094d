"""The base of Optimizer: parameter groups, settings, per-parameter state, and saving them."""

from __future__ import annotations

import copy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyrnn import missing
from tinyrnn.arrays import Array
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.support.mode import GradMode
from tinyrnn.engine.tensor import Tensor, wrap
from tinyrnn.optim import checks
from tinyrnn.optim.flat_state import unflatten_state_dict

Params = Iterable[Tensor] | Iterable[dict[str, Any]]

required: Any = object()  # in `defaults`: each parameter group must give this setting


class OptimizerState:
    """A subclass passes either `settings` and defines `update`, or `defaults` and defines `step`.

    Both are stored in `param_groups`. `settings` are also validated, and are attributes.
    """

    slots: tuple[str, ...] = ()  # the arrays that are kept for each parameter, initially zero
    params: list[Tensor]  # of all groups; computed by __getattr__, so a subclass may use the name
    _setting_names: tuple[str, ...] = ()

    def __init__(
        self,
        params: Params,
        defaults: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        checks.check_options(type(self).__name__, options or {})
        self.defaults = dict(defaults or {})
        for name, value in settings.items():
            self.defaults[name] = checks.check_setting(name, value, value)
            vars(self).pop(name, None)  # an instance attribute would hide the groups' value
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        self._setting_names = tuple(settings)
        for group in checks.list_groups(params):
            self.add_param_group(group)

    # ---- Parameter groups

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add {"params": ..., "lr": ...}. A setting that it omits is taken from `defaults`."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError('a parameter group must be a dict with the key "params"')
        params = checks.check_parameters(param_group["params"])
        if not set(params).isdisjoint(self._list_parameters()):
            raise ValueError("a parameter appears in more than one parameter group")
        group = self._check_group({**self.defaults, **param_group, "params": params})
        param_group.update(group)
        self.param_groups.append(param_group)

    def _list_parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _check_group(self, group: dict[str, Any]) -> dict[str, Any]:
        for name, value in group.items():
            if value is required:
                raise ValueError(f"the parameter group has no value for the setting {name!r}")
            if self._setting_names and name in checks.UNSUPPORTED_OPTIONS:
                checks.check_options(type(self).__name__, {name: value})
        return group | self._read_settings(group)

    def _read_settings(self, group: Mapping[str, Any]) -> dict[str, Any]:
        check, defaults = checks.check_setting, self.defaults
        return {name: check(name, group[name], defaults[name]) for name in self._setting_names}

    def _call_with_settings(self, group: Mapping[str, Any], function: Callable[..., Any]) -> Any:
        """Call `function(group["params"])` while this group's settings are instance attributes."""
        attributes, settings = vars(self), self._read_settings(group)
        attributes.update(settings)
        try:
            return function(group["params"])
        finally:
            for name in settings:
                del attributes[name]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "params":
                return self._list_parameters()
            if name not in self._setting_names:
                names = [*dir(self), *self._setting_names]
                raise missing.make_attribute_error(type(self).__name__, name, names)
            values = [group[name] for group in self.param_groups]
            if values.count(values[0]) != len(values):
                raise AttributeError(
                    f"the parameter groups have different values of {name}, {values}: "
                    f"use param_groups[index][{name!r}]"
                )
            return values[0]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._setting_names:
            value = checks.check_setting(name, value, self.defaults[name])
            for group in self.param_groups:
                group[name] = value
            return
        is_new = (
            not name.startswith("_") and name not in vars(self) and not hasattr(type(self), name)
        )
        is_external = sys._getframe(1).f_locals.get("self") is not self  # not from its own method
        if self._setting_names and is_new and is_external:
            raise AttributeError(
                f"{type(self).__name__} has no setting {name!r}; its settings are "
                + ", ".join(self._setting_names)
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {index}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])

    # ---- Steps

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's `.grad` to None or, if it has one, to zeros."""
        for group in self.param_groups:
            for p in group["params"]:
                if set_to_none:
                    p.grad = None
                elif p.grad is not None:
                    p.grad = wrap(p.array_backend.xp.zeros(p.shape, p.dtype), p.array_backend)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns `closure()`, which is called first."""
        loss = None
        if closure is not None:
            with GradMode(True):
                loss = closure()
        for group in self.param_groups:
            self._call_with_settings(group, self._update_parameters)
        return loss

    def _update_parameters(self, params: list[Tensor]) -> None:
        raise NotImplementedError

    def _get_slots(self, p: Tensor, names: Sequence[str]) -> list[Array]:
        """The slots of `p`, on that parameter's present backend and in its dtype."""
        state, backend, dtype, arrays = self.state[p], p.array_backend, p.array.dtype, []
        for name in names:
            if (slot := state.get(name)) is None:
                initial_value = vars(self).get("initial_accumulator_value", 0)  # Adagrad's
                slot = wrap(backend.xp.full(p.shape, initial_value, dtype), backend)
            elif slot.array_backend is not backend or slot.array.dtype != dtype:
                slot = tensor(slot, dtype, backend=p.backend)
            arrays.append(slot.array)
        return arrays

    def _set_slots(self, p: Tensor, names: Sequence[str], arrays: list[Array], step: int) -> None:
        state = self.state[p]
        state["step"] = step
        for name, array in zip(names, arrays):
            state[name] = wrap(array, p.array_backend)

    # ---- Saving

    def state_dict(self) -> dict[str, Any]:
        """A snapshot in PyTorch's layout: {"state": {index: {...}}, "param_groups": [{...}]}."""
        states: list[dict[str, Any]] = []
        groups = []
        for group in self.param_groups:
            indices = list(range(len(states), len(states) + len(group["params"])))
            groups.append({**group, **self._read_settings(group), "params": indices})
            states += self._call_with_settings(group, lambda ps: [*map(self._copy_state, ps)])
        return {"state": dict(enumerate(states)), "param_groups": copy.deepcopy(groups)}

    def _copy_state(self, p: Tensor) -> dict[str, Any]:
        state = dict(self.state.get(p, {}))
        if self._setting_names:
            state.setdefault("step", 0)
            for name, array in zip(self.slots, self._get_slots(p, self.slots)):
                state[name] = wrap(array, p.array_backend)
        return {name: _copy_value(value, "numpy") for name, value in state.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a `state_dict`, or from its flat form. On an error, nothing is changed."""
        try:
            if "param_groups" not in state_dict:
                state_dict = unflatten_state_dict(state_dict, self._setting_names)
            saved_groups = state_dict["param_groups"]
            sizes = [len(group["params"]) for group in self.param_groups]
            if (saved_sizes := [len(group["params"]) for group in saved_groups]) != sizes:
                raise ValueError(f"its groups have {saved_sizes} parameters, not {sizes}")
            groups, states = [], {}
            for group, saved_state in zip(self.param_groups, saved_groups):
                loaded_group = self._check_group(
                    {**copy.deepcopy(saved_state), "params": group["params"]}
                )
                names = self._call_with_settings(loaded_group, lambda _: self.slots)
                for p, index in zip(group["params"], saved_state["params"]):
                    if state := state_dict["state"].get(index):
                        states[p] = self._check_state(p, index, state, names)
                groups.append(loaded_group)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(
                f"this is not the state of a {type(self).__name__} over these parameters: {cause}"
            ) from error
        for group, loaded_group in zip(self.param_groups, groups):
            group.update(loaded_group)
        self.__setstate__({"state": defaultdict(dict, states), "param_groups": self.param_groups})

    def _check_state(
        self, p: Tensor, index: int, saved_state: Mapping[str, Any], names: Sequence[str]
    ) -> dict[str, Any]:
        state = {name: _copy_value(value, p.backend) for name, value in saved_state.items()}
        if self._setting_names:
            state["step"] = int(saved_state.get("step", 1))  # PyTorch's SGD does not count steps
        for name in names:
            if (shape := tuple(np.shape(saved_state[name]))) != p.shape:
                raise ValueError(f"{index}.{name} has shape {shape}, not {p.shape}")
            state[name] = tensor(saved_state[name], p.dtype, backend=p.backend)
        return state


def _copy_value(value: Any, backend: str) -> Any:
    return tensor(value, backend=backend) if isinstance(value, Tensor) else copy.deepcopy(value)
