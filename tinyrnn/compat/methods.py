"""PyTorch's tensor methods. Each is a function of compat/, or the in-place form derived from it.

Type checkers and editors see TensorMethods as a base class of Tensor. At run time the engine must
not import this layer, so `install_methods` copies the methods onto Tensor instead.
"""

from __future__ import annotations

from typing import Any

from tinyrnn.compat import (
    autograd,
    comparisons,
    constructors,
    devices,
    dtypes,
    elementwise,
    matrices,
    random,
    reductions,
    selection,
    settings,
    shapes,
    softmax,
    sorting,
    writes,
)
from tinyrnn.compat.constructors import make_new
from tinyrnn.compat.writes import make_inplace, make_inplace_view
from tinyrnn.engine.tensor import Tensor

_backward = Tensor.backward


def backward(
    input: Tensor,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Add ∂input/∂leaf to `leaf.grad`, for every leaf that this tensor was computed from."""
    if create_graph:
        raise NotImplementedError("create_graph=True: tinyrnn has no higher-order gradients")
    if inputs is not None:
        raise NotImplementedError("backward(inputs=) is not supported: use autograd.grad")
    _backward(input, gradient, bool(retain_graph))


# The engine defines these. Each replacement calls the engine's, and adds PyTorch's other options.
EXTENDED_METHODS = {
    "__repr__": settings.format_tensor,
    "argmax": reductions.argmax,
    "backward": backward,
    "max": reductions.max,
    "mean": reductions.mean,
    "squeeze": shapes.squeeze,
    "sum": reductions.sum,
    "unsqueeze": shapes.unsqueeze,
}


class TensorMethods:
    device, is_cuda = property(devices.get_device), property(devices.is_cuda)
    cpu, cuda, pin_memory = devices.cpu, devices.cuda, devices.pin_memory
    grad_fn = property(autograd.get_grad_fn)
    register_hook = autograd.register_hook
    requires_grad_, detach_ = autograd.requires_grad_, autograd.detach_

    # ---- Shapes
    size, dim, ndimension, numel = shapes.size, shapes.dim, shapes.dim, shapes.numel
    nelement, view, view_as = shapes.numel, shapes.view, shapes.view_as
    reshape_as = shapes.reshape_as
    t, swapaxes, movedim, flatten = shapes.t, shapes.swapaxes, shapes.movedim, shapes.flatten
    unflatten, expand, expand_as = shapes.unflatten, shapes.expand, shapes.expand_as
    broadcast_to, select, narrow = shapes.broadcast_to, shapes.select, shapes.narrow
    unbind, split, chunk = shapes.unbind, shapes.split_method, shapes.chunk
    is_contiguous, contiguous, clone = shapes.is_contiguous, shapes.contiguous, shapes.clone
    repeat, tile, flip, roll = shapes.repeat, shapes.tile, shapes.flip, shapes.roll
    __reversed__ = shapes.reverse_rows
    mT = property(shapes.transpose_matrices)
    squeeze_, unsqueeze_ = make_inplace_view(shapes.squeeze), make_inplace_view(shapes.unsqueeze)
    transpose_, t_ = make_inplace_view(shapes.transpose), make_inplace_view(t)

    # ---- Dtypes and constructors
    type, type_as, is_floating_point = dtypes.convert_type, dtypes.type_as, dtypes.is_floating_point
    element_size = dtypes.element_size
    int, short = dtypes.make_conversion(dtypes.int32), dtypes.make_conversion(dtypes.int16)
    char, byte = dtypes.make_conversion(dtypes.int8), dtypes.make_conversion(dtypes.uint8)
    bool = dtypes.make_conversion(dtypes.bool)
    new = constructors.new
    new_zeros, new_ones = make_new(constructors.zeros), make_new(constructors.ones)
    new_empty, new_full = make_new(constructors.empty), make_new(constructors.full)
    new_tensor = make_new(constructors.tensor)

    # ---- Elementwise functions
    add, sub, mul, div = elementwise.add, elementwise.sub, elementwise.mul, elementwise.div
    true_divide, floor_divide = elementwise.true_divide, elementwise.floor_divide
    remainder, fmod, pow = elementwise.remainder, elementwise.fmod, elementwise.pow
    addcmul, addcdiv, lerp = elementwise.addcmul, elementwise.addcdiv, elementwise.lerp
    neg, square, reciprocal = elementwise.neg, elementwise.square, elementwise.reciprocal
    sqrt, rsqrt, exp = elementwise.sqrt, elementwise.rsqrt, elementwise.exp
    expm1, log, log1p = elementwise.expm1, elementwise.log, elementwise.log1p
    log2, log10, sin, cos = elementwise.log2, elementwise.log10, elementwise.sin, elementwise.cos
    tan, asin, acos, atan = elementwise.tan, elementwise.asin, elementwise.acos, elementwise.atan
    sinh, cosh, tanh = elementwise.sinh, elementwise.cosh, elementwise.tanh
    sigmoid, relu, sign = elementwise.sigmoid, elementwise.relu, elementwise.sign
    floor, ceil, trunc = elementwise.floor, elementwise.ceil, elementwise.trunc
    round, nan_to_num, clamp = elementwise.round, elementwise.nan_to_num, elementwise.clamp
    clip, clamp_min, clamp_max = elementwise.clip, elementwise.clamp_min, elementwise.clamp_max
    subtract, multiply, divide = elementwise.subtract, elementwise.multiply, elementwise.divide
    atan2, maximum, minimum = elementwise.atan2, elementwise.maximum, elementwise.minimum
    logaddexp, __round__ = elementwise.logaddexp, elementwise.round
    add_, sub_, mul_ = make_inplace(add), make_inplace(sub), make_inplace(mul)
    div_, true_divide_ = make_inplace(div), make_inplace(true_divide)
    floor_divide_, remainder_ = make_inplace(floor_divide), make_inplace(remainder)
    fmod_, pow_, addcmul_ = make_inplace(fmod), make_inplace(pow), make_inplace(addcmul)
    addcdiv_, lerp_, neg_ = make_inplace(addcdiv), make_inplace(lerp), make_inplace(neg)
    square_, reciprocal_, sqrt_ = make_inplace(square), make_inplace(reciprocal), make_inplace(sqrt)
    rsqrt_, exp_, expm1_ = make_inplace(rsqrt), make_inplace(exp), make_inplace(expm1)
    log_, log1p_, log2_ = make_inplace(log), make_inplace(log1p), make_inplace(log2)
    log10_, sin_, cos_ = make_inplace(log10), make_inplace(sin), make_inplace(cos)
    tan_, asin_, acos_ = make_inplace(tan), make_inplace(asin), make_inplace(acos)
    atan_, sinh_, cosh_ = make_inplace(atan), make_inplace(sinh), make_inplace(cosh)
    tanh_, sigmoid_, relu_ = make_inplace(tanh), make_inplace(sigmoid), make_inplace(relu)
    sign_, floor_, ceil_ = make_inplace(sign), make_inplace(floor), make_inplace(ceil)
    trunc_, round_, nan_to_num_ = make_inplace(trunc), make_inplace(round), make_inplace(nan_to_num)
    clamp_, clip_, clamp_min_ = make_inplace(clamp), make_inplace(clip), make_inplace(clamp_min)
    clamp_max_, abs_ = make_inplace(clamp_max), make_inplace(elementwise.abs)

    # ---- Comparisons
    eq, ne, lt, le = comparisons.eq, comparisons.ne, comparisons.lt, comparisons.le
    gt, ge, logical_and = comparisons.gt, comparisons.ge, comparisons.logical_and
    logical_or, logical_xor = comparisons.logical_or, comparisons.logical_xor
    logical_not, bitwise_and = comparisons.logical_not, comparisons.bitwise_and
    bitwise_or, bitwise_xor = comparisons.bitwise_or, comparisons.bitwise_xor
    bitwise_not, __xor__ = comparisons.bitwise_not, comparisons.bitwise_xor
    __rxor__, isnan, isinf = comparisons.bitwise_xor, comparisons.isnan, comparisons.isinf
    isfinite, isclose, allclose = comparisons.isfinite, comparisons.isclose, comparisons.allclose
    equal = comparisons.equal
    eq_, ne_, lt_, le_ = make_inplace(eq), make_inplace(ne), make_inplace(lt), make_inplace(le)
    gt_, ge_, logical_and_ = make_inplace(gt), make_inplace(ge), make_inplace(logical_and)
    logical_or_, logical_not_ = make_inplace(logical_or), make_inplace(logical_not)
    __iand__, __ior__ = make_inplace(bitwise_and), make_inplace(bitwise_or)
    __ixor__ = make_inplace(bitwise_xor)

    # ---- Reductions, sorting and matrix multiplication
    min, amax, amin, argmin = reductions.min, reductions.amax, reductions.amin, reductions.argmin
    any, all, count_nonzero = reductions.any, reductions.all, reductions.count_nonzero
    var, std, norm = reductions.var, reductions.std, reductions.norm
    logsumexp, cumsum, cumprod = reductions.logsumexp, reductions.cumsum, reductions.cumprod
    prod, diff = reductions.prod, reductions.diff
    log_softmax, softmax = softmax.log_softmax, softmax.softmax
    sort, argsort, topk, median = sorting.sort, sorting.argsort, sorting.topk, sorting.median
    unique, bincount = sorting.unique, sorting.bincount
    matmul, mm, bmm, mv, dot = matrices.matmul, matrices.mm, matrices.bmm, matrices.mv, matrices.dot
    outer, addmm, baddbmm, trace = matrices.outer, matrices.addmm, matrices.baddbmm, matrices.trace
    addmm_ = make_inplace(addmm)

    # ---- Selection
    gather, take, take_along_dim = selection.gather, selection.take, selection.take_along_dim
    index_select, masked_select = selection.index_select, selection.masked_select
    nonzero, where = selection.nonzero, selection.where_method
    repeat_interleave, diag = selection.repeat_interleave, selection.diag
    diagonal, scatter, scatter_add = selection.diagonal, selection.scatter, selection.scatter_add
    index_add, index_copy = selection.index_add, selection.index_copy
    index_fill, masked_fill = selection.index_fill, selection.masked_fill
    masked_scatter, triu, tril = selection.masked_scatter, selection.triu, selection.tril
    scatter_, scatter_add_ = make_inplace(scatter), make_inplace(scatter_add)
    index_add_, index_copy_ = make_inplace(index_add), make_inplace(index_copy)
    index_fill_, masked_fill_ = make_inplace(index_fill), make_inplace(masked_fill)
    masked_scatter_, triu_ = make_inplace(masked_scatter), make_inplace(triu)
    tril_ = make_inplace(tril)

    # ---- Filling, and random numbers
    copy_, fill_, zero_ = writes.copy_, writes.fill_, writes.zero_
    fill_diagonal_ = writes.fill_diagonal_
    bernoulli, multinomial, uniform_ = random.bernoulli, random.multinomial, random.uniform_
    normal_, exponential_, bernoulli_ = random.normal_, random.exponential_, random.bernoulli_
    random_ = random.random_


def install_methods() -> None:
    for name, value in (dict(vars(TensorMethods)) | EXTENDED_METHODS).items():
        if callable(value) or isinstance(value, property):
            setattr(Tensor, name, value)
