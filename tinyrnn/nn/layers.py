"""The layers that have no hidden state. Each also takes `device=` and `dtype=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyrnn.engine.functions import ones, randn, zeros
from tinyrnn.engine.support.coercion import parse_shape
from tinyrnn.engine.tensor import Tensor, apply
from tinyrnn.nn import functions, primitives
from tinyrnn.nn.module import Parameter, make_uniform_parameter
from tinyrnn.nn.support import layer_bases as bases
from tinyrnn.nn.support.validation import as_tensor, check_ids, check_probability, check_sizes


class Linear(bases.LinearBase):
    """y = x Wᵀ + b, from [..., in_features] to [..., out_features]."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True, **options: Any):
        check_sizes(in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight = make_uniform_parameter(out_features, in_features, bound=in_features**-0.5)
        self.bias = make_uniform_parameter(out_features, bound=in_features**-0.5) if bias else None
        self.finish_init(**options)

    def forward(self, input: Tensor) -> Tensor:
        x, weight, bias = as_tensor(input, self.weight), self.weight, self.bias
        if weight.ndim != 2 or x.array.shape[-1:] != weight.array.shape[1:]:
            raise ValueError(f"Linear takes inputs [..., {weight.shape[-1]}], not {x.shape}")
        if bias is not None and bias.array.shape != weight.array.shape[:1]:
            raise ValueError(f"bias has shape {bias.shape}, but weight has {weight.shape}")
        return functions.linear(x, weight, bias)


class Embedding(bases.EmbeddingBase):
    """A vector for each id: from ids [...] to [..., embedding_dim].

    The vector of `padding_idx` starts at zero and is not trained.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        **options: Any,
    ) -> None:
        check_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        is_pretrained = options.get("_weight") is not None  # then `finish_init` sets the weight
        weight = (zeros if is_pretrained else randn)(num_embeddings, embedding_dim)
        if padding_idx is not None:
            weight[padding_idx] = 0
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = Parameter(weight)
        self.finish_init(**options)

    def forward(self, input: Any) -> Tensor:
        ids, table = check_ids(input, len(self.weight), "embedding id", self.weight)
        return apply(primitives.embedding, table, ids=ids, padding_idx=self.padding_idx)


class Dropout(bases.DropoutBase):
    """In training, zero each element with probability p and scale the rest by 1 / (1 - p).

    `locked` draws one mask for all of the first dimension, which in [T, B, H] is time.
    """

    def __init__(self, p: float = 0.5, inplace: bool = False, *, locked: bool = False) -> None:
        self.p, self.inplace, self.locked = check_probability(p), inplace, locked

    def forward(self, input: Tensor) -> Tensor:
        output = functions.dropout(as_tensor(input), self.p, self.training, locked=self.locked)
        return bases.write_if_inplace(input, output, self.inplace)


class LayerNorm(bases.LayerNormBase):
    """`functions.layer_norm` with a trained scale and shift."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        **options: Any,
    ) -> None:
        self.normalized_shape, self.eps = parse_shape((normalized_shape,)), eps
        self.weight = Parameter(ones(self.normalized_shape)) if elementwise_affine else None
        self.bias = Parameter(zeros(self.normalized_shape)) if elementwise_affine and bias else None
        self.finish_init(**options)

    def forward(self, input: Tensor) -> Tensor:
        return functions.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)
