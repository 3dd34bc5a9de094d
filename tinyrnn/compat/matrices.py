"""Matrix multiplication in PyTorch's many forms. Each is composed from `@`."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

from tinyrnn.compat.selection import diagonal
from tinyrnn.engine import primitives
from tinyrnn.engine.tensor import Tensor, apply

__all__ = ["addmm", "baddbmm", "bmm", "dot", "einsum", "matmul", "mm", "mv", "outer", "trace"]


def _check_ndims(name: str, a: Tensor, b: Tensor, a_ndim: int, b_ndim: int) -> None:
    if a.ndim != a_ndim or b.ndim != b_ndim:
        raise ValueError(
            f"{name} needs tensors of {a_ndim} and {b_ndim} dimensions, not shapes {a.shape} and "
            f"{b.shape}: matmul accepts any"
        )


def matmul(input: Tensor, other: Tensor) -> Tensor:
    return input @ other


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_ndims("mm", input, mat2, 2, 2)
    return apply(primitives.matmul, input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_ndims("bmm", input, mat2, 3, 3)
    if len(input) != len(mat2):
        raise ValueError(f"bmm needs equal batch sizes, not shapes {input.shape} and {mat2.shape}")
    return apply(primitives.matmul, input, mat2)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    _check_ndims("mv", input, vec, 2, 1)
    return input @ vec


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    _check_ndims("dot", input, tensor, 1, 1)
    return input @ tensor


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _check_ndims("outer", input, vec2, 1, 1)
    return input[:, None] * vec2


def _add_scaled(input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    product = product if alpha == 1 else product * alpha
    if beta == 0:  # `input` is ignored, even if it has a NaN
        return product
    return product + (input if beta == 1 else input * beta)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _add_scaled(input, mm(mat1, mat2), beta, alpha)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _add_scaled(input, bmm(batch1, batch2), beta, alpha)


def trace(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise ValueError(f"trace needs a matrix, not shape {input.shape}")
    return diagonal(input).sum()


# ---- einsum. A term is a tensor with one label for each dimension.

Term = tuple[Tensor, list[str]]


def einsum(equation: str, *operands: Any) -> Tensor:
    """Einstein summation. The operands are contracted from left to right."""
    tensors = operands[0] if operands and isinstance(operands[0], list | tuple) else operands
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if len(subscripts := inputs.split(",")) != len(tensors):
        raise ValueError(f"einsum: {equation!r} doesn't have {len(tensors)} operands")
    terms = [(x, _parse_labels(text, x.ndim)) for x, text in zip(tensors, subscripts)]
    counts = collections.Counter(label for _, labels in terms for label in labels)
    if not arrow:
        output = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    ellipsis_ndim = sum(not label.isalpha() for label in counts) if "..." in output else 0
    result_labels = _parse_labels(output, len(output.replace("...", "")) + ellipsis_ndim)
    if len(counts.keys() & result_labels) != len(result_labels):
        raise ValueError(
            f"einsum: each output label of {equation!r} must be unique and in an input"
        )
    term, *pending_terms = map(_merge_repeated_labels, terms)
    while pending_terms:
        other = pending_terms.pop(0)
        term = _contract(term, other, set(result_labels).union(*(k for _, k in pending_terms)))
    return _arrange(_sum_out(term, set(result_labels)), result_labels)


def _parse_labels(text: str, ndim: int) -> list[str]:
    """The dimensions under "..." are labelled "-1", "-2" and so on, from the right."""
    prefix, ellipsis, suffix = text.partition("...")
    ellipsis_ndim = ndim - len(prefix + suffix)
    if ellipsis_ndim < 0 or (ellipsis_ndim and not ellipsis) or not f"a{prefix}{suffix}".isalpha():
        raise ValueError(f"einsum: the subscripts {text!r} don't match {ndim} dimensions")
    return [*prefix, *map(str, range(-ellipsis_ndim, 0)), *suffix]


def _merge_repeated_labels(term: Term) -> Term:
    x, labels = term
    for label in labels:
        if labels.count(label) > 1:
            axes = [axis for axis, other in enumerate(labels) if other == label][:2]
            if x.shape[axes[0]] != x.shape[axes[1]]:
                raise ValueError(f"einsum: the label {label!r} has two sizes in shape {x.shape}")
            remaining_labels = [other for axis, other in enumerate(labels) if axis not in axes]
            return _merge_repeated_labels((diagonal(x, 0, *axes), [*remaining_labels, label]))
    return term


def _sum_out(term: Term, kept_labels: set[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept_labels]
    return x.sum(axes) if axes else x, [label for label in labels if label in kept_labels]


def _arrange(term: Term, labels: Sequence[str]) -> Tensor:
    return term[0].permute([term[1].index(label) for label in labels])


def _contract(a: Term, b: Term, kept_labels: set[str]) -> Term:
    """One batched matrix multiplication, [*batch, rows, inner] @ [*batch, inner, columns]."""
    a_sizes, b_sizes = (dict(zip(labels, x.shape)) for x, labels in (a, b))
    # A label of size 1 in one term is broadcast, so the other term can be summed over it first.
    contracted_labels = [
        k for k in a_sizes if k not in kept_labels and a_sizes[k] == b_sizes.get(k)
    ]
    for k in a_sizes.keys() & b_sizes.keys():
        if a_sizes[k] != b_sizes[k] and 1 not in (a_sizes[k], b_sizes[k]):
            raise ValueError(f"einsum: the label {k!r} has sizes {a_sizes[k]} and {b_sizes[k]}")
    a, b = (
        _sum_out(a, kept_labels.union(contracted_labels)),
        _sum_out(b, kept_labels.union(contracted_labels)),
    )
    batch = [k for k in a[1] if k in b[1] and k in kept_labels]
    rows, columns = [k for k in a[1] if k not in b[1]], [k for k in b[1] if k not in a[1]]

    def make_matrices(term: Term, sizes: dict[str, int], *groups: list[str]) -> Tensor:
        shape = [*(sizes[k] for k in batch), *(math.prod(sizes[k] for k in g) for g in groups)]
        return _arrange(term, [*batch, *groups[0], *groups[1]]).reshape(shape)

    product = make_matrices(a, a_sizes, rows, contracted_labels) @ make_matrices(
        b, b_sizes, contracted_labels, columns
    )
    shape = [*product.shape[:-2], *(a_sizes[k] for k in rows), *(b_sizes[k] for k in columns)]
    return product.reshape(shape), [*batch, *rows, *columns]
