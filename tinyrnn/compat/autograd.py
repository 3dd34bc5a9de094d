"""`torch.autograd`: grad modes, `grad`, `Function`, hooks and `Variable`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyrnn.arrays import Array, Namespace
from tinyrnn.backend import Backend
from tinyrnn.debug.anomaly import AnomalyDetector
from tinyrnn.engine.support.accumulation import InPlaceGradientSums
from tinyrnn.engine.support.base import store_gradients
from tinyrnn.engine.support.coercion import find_common_backend
from tinyrnn.engine.support.mode import Function as Decorated
from tinyrnn.engine.support.mode import GradMode, mode
from tinyrnn.engine.tape import Edge, GradientSums, Node, iterate_backward, sort_topologically
from tinyrnn.engine.tensor import Tensor, record, wrap

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "set_grad_enabled"]

Tensors = Tensor | Sequence[Tensor]


def is_grad_enabled() -> bool:
    return mode.recording


def enable_grad() -> GradMode:
    return GradMode(True)


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, unless `mode` is False."""
    return GradMode(False)(mode) if callable(mode) else GradMode(not mode)


class set_grad_enabled(GradMode):
    """Set the grad mode at once, and restore it at the end of a `with` block if there is one."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(bool(enabled))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Decorated) -> Decorated:
        self.__exit__()
        return super().__call__(function)


class set_detect_anomaly(contextlib.AbstractContextManager[None]):
    """Turn `detect_anomaly` on or off at once, until the end of a `with` block if there is one."""

    def __init__(self, enabled: bool, check_nan: bool = True) -> None:
        self._previous = mode.observers
        other_observers = [
            other for other in mode.observers if not isinstance(other, AnomalyDetector)
        ]
        mode.observers = (*other_observers, *([AnomalyDetector()] if enabled and check_nan else []))

    def __exit__(self, *exception: object) -> None:
        mode.observers = self._previous


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


def _make_seeds(outputs: Tensors, gradients: Any, create_graph: bool) -> list[tuple[Edge, Array]]:
    if create_graph:
        raise NotImplementedError("create_graph=True: tinyrnn has no higher-order gradients")
    roots = _as_list(outputs)
    gradients = [None] * len(roots) if gradients is None else _as_list(gradients)
    return [y.seed_backward(g).sums.popitem() for y, g in zip(roots, gradients, strict=True)]


def _run_backward(grads: GradientSums, retain_graph: bool | None) -> GradientSums:
    for _ in iterate_backward(grads, bool(retain_graph)):
        pass
    return grads


class PrunedGradientSums(InPlaceGradientSums):
    """Sums that reach only `targets`, so that no node beyond them is run or freed."""

    def __init__(self, seeds: list[tuple[Edge, Array]], targets: list[Edge]) -> None:
        self.needed_nodes: set[Node | None] = set()
        target_set = set(targets)
        for node in reversed(sort_topologically(edge for edge, _ in seeds)):
            if any(e and (e in target_set or e.node in self.needed_nodes) for e in node.inputs):
                self.needed_nodes.add(node)
        # A target whose own node is not needed is replaced by a leaf.
        self.aliases = {
            e: e if e.node in self.needed_nodes else Edge(None, 0, e.get_tensor, hook=e.hook)
            for e in targets
        }
        self.aliases |= {alias: alias for alias in self.aliases.values()}
        super().__init__((self.find_alias(edge), seed) for edge, seed in seeds)

    def find_alias(self, edge: Edge) -> Edge | None:
        return self.aliases.get(edge, edge if edge.node in self.needed_nodes else None)

    def add(self, edge: Edge, grad: Any, value: Array, backend: Backend) -> None:
        if (alias := self.find_alias(edge)) is not None:
            super().add(alias, grad, value, backend)


def backward(
    tensors: Tensors,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    grads = InPlaceGradientSums(_make_seeds(tensors, grad_tensors, create_graph))
    store_gradients(_run_backward(grads, retain_graph))


def grad(
    outputs: Tensors,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
) -> tuple[Tensor | None, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `.grad` is changed."""
    tensors = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    edges = [x.edge for x in tensors if x.edge is not None]
    if len(edges) < len(tensors):
        raise RuntimeError("autograd.grad: every tensor in `inputs` must require a gradient")
    grads = PrunedGradientSums(_make_seeds(outputs, grad_outputs, create_graph), edges)
    previous_flags = [edge.retains_grad for edge in edges]
    try:
        for edge in edges:
            edge.retains_grad = True
        sums = _run_backward(grads, retain_graph).sums
    finally:
        for edge, retains_grad in zip(edges, previous_flags):
            edge.retains_grad = retains_grad
    results: list[Tensor | None] = []
    for index, (x, edge) in enumerate(zip(tensors, edges)):
        array = sums.get(grads.aliases[edge])
        if array is None and not allow_unused:
            raise RuntimeError(
                f"autograd.grad: the outputs don't depend on inputs[{index}]. Pass "
                "allow_unused=True to get None for it"
            )
        results.append(None if array is None else wrap(array, x.array_backend))
    return tuple(results)


class HookChain(dict[object, Callable[[Tensor], Tensor | None]]):
    """The hooks of one edge, in the order of their registration."""

    def __init__(self, tensor: Tensor) -> None:
        self.backend = tensor.array_backend

    def __bool__(self) -> bool:
        return True

    def __call__(self, array: Array) -> Array:
        for hook in list(self.values()):
            # A copy, since the backward pass may reuse `array` and the hook may keep its argument.
            gradient = wrap(self.backend.xp.array(array), self.backend)
            with GradMode(False):
                result = hook(gradient)
            result = gradient if result is None else result
            if result.shape != array.shape:
                raise RuntimeError(f"a hook changed a gradient of {array.shape} to {result.shape}")
            array = self.backend.xp.array(result.get_array_on(self.backend), dtype=array.dtype)
        return array


class RemovableHandle(NamedTuple):
    hooks: dict[Any, Any]
    key: object

    def remove(self) -> None:
        self.hooks.pop(self.key, None)


def register_hook(input: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook(gradient)` in every backward pass. A tensor that it returns replaces that."""
    if input.edge is None:
        raise RuntimeError("register_hook needs a tensor that requires a gradient")
    hooks = input.edge.hook if isinstance(input.edge.hook, HookChain) else HookChain(input)
    input.edge.hook, key = hooks, object()
    hooks[key] = hook
    return RemovableHandle(hooks, key)


class GradFn(NamedTuple):
    """The value of `tensor.grad_fn`: a view of the node that computed the tensor."""

    node: Node

    def name(self) -> str:
        return self.node.name

    @property
    def next_functions(self) -> tuple[tuple[GradFn | None, int], ...]:
        return tuple((_get_grad_fn(edge), edge.index if edge else 0) for edge in self.node.inputs)

    def __repr__(self) -> str:
        return f"<{self.node.name}>"


def _get_grad_fn(edge: Edge | None) -> GradFn | None:
    return GradFn(edge.node) if edge and edge.node else None


def get_grad_fn(input: Tensor) -> GradFn | None:
    return _get_grad_fn(input.edge)


def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    input.requires_grad = requires_grad
    return input


def detach_(input: Tensor) -> Tensor:
    input.remove_from_graph()
    return input


class _VariableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        return requires_grad_(wrap(data.array, data.array_backend), requires_grad)


class Variable(metaclass=_VariableType):
    """The API of PyTorch before 0.4: `Variable(x)` is a new leaf tensor with the values of x."""


class FunctionContext:
    """The `ctx` of a Function, on which `forward` may also set any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self.non_differentiable: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tuple(x if x is None else _snapshot(x) for x in tensors)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self.non_differentiable = outputs


def _snapshot(x: Tensor) -> Tensor:
    return wrap(x.array, x.array_backend)


class Function:
    """Subclass it with static methods `forward(ctx, *args)` and `backward(ctx, *grad_outputs)`,
    and call `apply(*args)`. `tr.operation` does the same on arrays, and can be compiled."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        tensors = {k: x for k, x in enumerate(args) if isinstance(x, Tensor)}
        backend = find_common_backend(list(tensors.values()))
        backend.check_eager("calls an autograd.Function")
        context = FunctionContext(tuple(getattr(x, "requires_grad", False) for x in args))
        with GradMode(False):
            if cls.setup_context is None:
                result = cls.forward(context, *args)
            else:
                cls.setup_context(context, args, result := cls.forward(*args))
        outputs = list(result) if isinstance(result, tuple) else [result]
        indices = [k for k, y in enumerate(outputs) if isinstance(y, Tensor)]
        output_count = len(outputs)

        def run_backward(xp: Namespace, grads: Sequence[Any], ys: Any, *_: Array) -> list[Any]:
            upstream: list[Tensor | None] = [None] * output_count
            for k, g, y in zip(indices, grads, ys):
                upstream[k] = wrap(
                    xp.zeros(y.shape, y.dtype) if g is None else xp.array(g), backend
                )
            with GradMode(False):
                results = _as_list(cls.backward(context, *upstream))
            if len(results) < arity or any(
                extra_result is not None for extra_result in results[arity:]
            ):
                raise RuntimeError(
                    f"{cls.__name__}.backward returned {len(results)} gradients for {arity} inputs"
                )
            return [None if results[k] is None else results[k].get_array_on(backend) for k in keys]

        arity, keys = len(args), list(tensors)
        edges, arrays = [x.edge for x in tensors.values()], [x.array for x in tensors.values()]
        ys = tuple(outputs[k].get_array_on(backend) for k in indices)
        node = Node(cls.__name__, run_backward, backend, edges, arrays, {}, ys)
        for k, recorded_grad in zip(indices, record(node)):
            if not any(outputs[k] is other for other in context.non_differentiable):
                outputs[k] = recorded_grad
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]
