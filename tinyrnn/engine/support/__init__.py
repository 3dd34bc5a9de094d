"""What surrounds the engine, and is not needed to understand it.

mode, checks           the per-thread state, and the backward pass's error checks
accumulation           summing gradients with few copies
base, coercion         a tensor's metadata and Python protocols, and operands of mixed kinds
indexing, inplace      index keys, views, and in-place writes
interop                NumPy functions on tensors

These are below tensor.py, which inherits from them. They name Tensor only in annotations, and
reach it at run time through the static methods that TensorBase declares.
"""
