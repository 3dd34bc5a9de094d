"""The checks on a cell's input, state, weights and result."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tinyrnn.arrays import Shape
from tinyrnn.engine.support.inplace import call_without_inplace
from tinyrnn.engine.tensor import Tensor, wrap
from tinyrnn.nn.module import Parameter
from tinyrnn.nn.support.layer_bases import Layer, reset_uniform
from tinyrnn.nn.support.validation import as_tensor, check_sizes

State = tuple[Tensor, ...]
WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def as_tuple(state: Any) -> State:
    return tuple(state) if isinstance(state, (tuple, list)) else (state,)


def unwrap_state(state: Sequence[Tensor]) -> Any:
    """In every public call, a single state is a tensor and several states are a tuple."""
    return state[0] if len(state) == 1 else tuple(state)


class CheckedCell(Layer):
    """The base of Cell: it validates the arguments of `forward` and the result of `update`."""

    gates: tuple[str, ...]
    states: tuple[str, ...]
    weight_ih: Parameter
    weight_hh: Parameter
    update: Any
    proj_size = 0  # the width of the hidden state, if it differs from `hidden_size`

    def __init__(self, input_size: int, hidden_size: int) -> None:
        check_sizes(input_size=input_size, hidden_size=hidden_size)
        if isinstance(self.gates, str) or isinstance(self.states, str):
            raise TypeError(
                f"{type(self).__name__}.gates and .states must be tuples of names, got "
                f"{self.gates!r} and {self.states!r}. A tuple of one needs a comma: ('h',)"
            )
        self.input_size, self.hidden_size = input_size, hidden_size

    def __call__(self, input: Any, state: Any = None, *, hx: Any = None) -> Any:
        """One time step, from an input [B, D] and a state [B, H] (zeros if None) to the next state.

        `hx` is PyTorch's name for `state`.
        """
        state = state if hx is None else select_state(state, hx)
        if self.hook_handles:
            args = (input,) if state is None else (input, state)
            return self.call_with_hooks(self._call_forward, args, {})
        return self._call_forward(input, state)

    def _call_forward(self, x: Any, state: Any = None) -> Any:
        x = as_tensor(x, self.weight_ih)
        if x.ndim not in (1, 2) or x.array.shape[-1] != self.input_size:
            raise ValueError(f"this cell takes inputs [B, {self.input_size}], not {x.shape}")
        self.check_weights()
        state = self.check_state(state, (*x.array.shape[:-1], self.hidden_size))
        if x.ndim == 1:
            batched_state = unwrap_state([state_tensor.unsqueeze(0) for state_tensor in state])
            new_state = self._call_forward(x.unsqueeze(0), batched_state)
            return unwrap_state([state_tensor.squeeze(0) for state_tensor in as_tuple(new_state)])
        return self.run_forward(x, state)

    def run_forward(self, x: Tensor, state: State) -> Any:
        aliases = [
            make_alias(state_tensor) for state_tensor in state
        ]  # the caller may hold the old state
        return call_without_inplace(self.forward, x, unwrap_state(aliases))

    def call_update(self, x: Sequence[Tensor], h: Sequence[Tensor], state: State) -> State:
        """Call `update(x, h, state)` and validate the result.

        Raises RuntimeError if it assigns an attribute, and TypeError or ValueError unless it
        returns one floating-point [B, H] tensor for each name in `states`.
        """
        name, old_attributes = type(self).__name__, dict(vars(self))
        new_state = call_without_inplace(self.update, x, h, state)
        new_attributes = vars(self)
        if len(new_attributes) != len(old_attributes) or any(
            map(operator.is_not, new_attributes.values(), old_attributes.values())
        ):
            changed_names = [
                key
                for key in new_attributes
                if key not in old_attributes or new_attributes[key] is not old_attributes[key]
            ]
            new_attributes.clear()
            new_attributes.update(old_attributes)  # or a second call would find nothing changed
            raise RuntimeError(
                f"{name}.update assigns to self.{', self.'.join(changed_names)}, "
                "but it must not modify "
                "the cell. List what is carried between time steps in `states`, and return it"
            )
        if not isinstance(new_state, (tuple, list)) or len(new_state) != len(state):
            raise TypeError(
                f"{name}.update must return a tuple with a tensor for each of {self.states}. "
                "For one state, write `return (h,)`"
            )
        for new, old in zip(new_state, state):
            if not isinstance(new, Tensor) or new.shape != old.shape or new.dtype.kind != "f":
                actual = f"{getattr(new, 'dtype', type(new))} {getattr(new, 'shape', '')}"
                raise ValueError(f"{name}.update must return floats {old.shape}, not {actual}")
        return tuple(new_state)

    def check_weights(self) -> None:
        """A user may have replaced the parameters."""
        D, H = self.input_size, self.proj_size or self.hidden_size
        width = len(self.gates) * self.hidden_size
        for name, shape in zip(WEIGHT_NAMES, ((width, D), (width, H), (width,), (width,))):
            if (weight := getattr(self, name)) is not None and weight.array.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {weight.shape}")

    def check_state(self, state: Any, shape: Shape) -> State:
        """Return the state as a tuple of tensors of exactly this shape. None means zeros."""
        return self.check_state_shapes(state, [shape] * len(self.states))

    def check_state_shapes(self, state: Any, shapes: list[Shape]) -> State:
        reference_tensor = self.weight_ih
        if state is None:
            backend = reference_tensor.array_backend
            return tuple(
                [wrap(backend.xp.zeros(shape, reference_tensor.dtype), backend) for shape in shapes]
            )
        state_tensors = tuple(
            [as_tensor(state_tensor, reference_tensor) for state_tensor in as_tuple(state)]
        )
        if [state_tensor.shape for state_tensor in state_tensors] != shapes:
            expected = ", ".join(f"{name} {shape}" for name, shape in zip(self.states, shapes))
            actual = ", ".join(str(state_tensor.shape) for state_tensor in state_tensors)
            description = (
                "one tensor" if len(self.states) == 1 else f"a tuple of {len(self.states)}"
            )
            raise ValueError(f"the state must be {description}: {expected}, got {actual}")
        return state_tensors

    def reset_parameters(self) -> None:
        weights = [vars(self).get(name) for name in (*WEIGHT_NAMES, "weight_hr")]
        reset_uniform(weights, self.hidden_size**-0.5)

    @property
    def has_bias(self) -> bool:
        return vars(self).get("bias_ih") is not None

    def _find_attribute(self, name: str) -> Any:
        # Not a property, so that a subclass may keep a parameter under this name.
        return self.has_bias if name == "bias" else super()._find_attribute(name)

    def extra_repr(self) -> str:
        nonlinearity = vars(self).get("nonlinearity", "tanh")
        options = ", bias=False" * (not self.has_bias)
        options += f", nonlinearity={nonlinearity}" * (nonlinearity != "tanh")
        return f"{self.input_size}, {self.hidden_size}{options}"


def select_state(state: Any, hx: Any) -> Any:
    if state is not None and hx is not None:
        raise TypeError("state and hx are two names for one argument: pass only one of them")
    return hx if state is None else state


def make_alias(tensor: Tensor) -> Tensor:
    """The same value in the graph, in a tensor whose in-place writes don't reach the original."""
    alias = wrap(tensor.array, tensor.array_backend)
    alias.edge = tensor.edge
    return alias
