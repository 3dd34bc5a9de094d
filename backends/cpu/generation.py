"""Generate a sequence of tokens in one compiled call, by repeating the jobs of one token."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.backend import TokenModel
from tinyrnn.scan import FusionError
from tinyrnn_backends.compiler.tracing import trace_step
from tinyrnn_backends.cpu.cache import load_kernel
from tinyrnn_backends.cpu.matmul import get_gemm_address, run_gemm
from tinyrnn_backends.cpu.memory import empty, make_contiguous
from tinyrnn_backends.cpu.recurrence import Loop
from tinyrnn_backends.cpu.threads import choose_thread_count, pack_job, pool
from tinyrnn_backends.cpu.weights import get_packed_weight


def generate_tokens(
    model: TokenModel, token: int, uniforms: Array, options: tuple[float, int, float]
) -> tuple[list[int], Sequence[Array]]:
    """`options` are the temperature, top-k and top-p of tinyrnn/lm/sampling.py."""
    table, dtype = make_contiguous(model.embedding), model.embedding.dtype
    last_token, tokens = np.array([token], np.int64), np.empty(len(uniforms), np.int64)
    jobs: list[bytes] = []
    keepalive: list[Any] = []

    def add_job(name: str, thread_count: int, *arguments: Any) -> None:
        jobs.append(pack_job(load_kernel(name, dtype), thread_count, 1, *arguments))
        keepalive.append(arguments)

    def add_projection(x: Array, W: Array, b: Array) -> Array:
        y, thread_count = empty((len(W),), dtype), choose_thread_count(W.size / 32)
        add_job(
            "matmul.gemm_prepacked",
            thread_count,
            get_gemm_address(dtype),
            1,
            *W.shape,
            x,
            get_packed_weight(W, True, thread_count),
            y,
            len(W),
            make_contiguous(b),
        )
        return y

    loops: list[Loop] = []
    for i, (step, (W_ih, W_hh, b_ih, b_hh, *parameters)) in enumerate(model.layers):
        loop = Loop(trace_step(step, 1, dtype), W_hh, b_hh, parameters, 1, 1)
        if loops:
            xs = add_projection(loops[-1].hs, W_ih, b_ih)
        elif len(table) <= 4 * len(uniforms):  # cheaper to project every token once
            xs, loop.ids = run_gemm(table, W_ih.T, b_ih, loop.row_stride), last_token
        else:
            x = np.empty(table.shape[1], dtype)
            add_job("elementwise.gather_rows", 1, 1, len(x), table, last_token, x)
            xs = add_projection(x, W_ih, b_ih)
        jobs.append(
            loop.make_forward_job(xs, [state_array[i] for state_array in model.state], False, False)
        )
        loops.append(loop)
    logits = add_projection(loops[-1].hs, model.output_weight, model.output_bias)
    sampling_buffers = np.array(uniforms, np.float64), np.zeros(1, np.int64), tokens, last_token
    add_job("sampling.sample_token", 1, len(logits), logits, *options, *sampling_buffers)

    max_thread_count = max(np.frombuffer(packed_job, np.int64)[1] for packed_job in jobs)
    pool.run(b"".join(jobs), int(max_thread_count), len(jobs), len(tokens))
    if (tokens < 0).any():
        raise FusionError("the logits are NaN")  # the eager loop will report that
    final_states = zip(*(loop.get_final_state() for loop in loops))
    return tokens.tolist(), [np.stack(states) for states in final_states]
