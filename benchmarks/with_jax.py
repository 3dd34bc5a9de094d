"""The workloads in JAX: the whole step under `jit`, with a `scan` for each layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import sigmoid
from workloads import LEARNING_RATE, Workload


def run_cell(workload: Workload, parameters: Any, name: str, x_projection: Any, state: Any) -> Any:
    h_projection = (
        state[0] @ parameters[f"rnn.weight_hh_{name}"].T + parameters[f"rnn.bias_hh_{name}"]
    )
    if workload.cell == "rnn":
        return (jnp.tanh(x_projection + h_projection),)
    if workload.cell == "gru":
        x, h = jnp.split(x_projection, 3, -1), jnp.split(h_projection, 3, -1)
        r, z = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
        return ((1 - z) * jnp.tanh(x[2] + r * h[2]) + z * state[0],)
    i, f, g, o = jnp.split(x_projection + h_projection, 4, -1)
    c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * jnp.tanh(c), c


def project_input(parameters: Any, name: str, x: Any) -> Any:
    return x @ parameters[f"rnn.weight_ih_{name}"].T + parameters[f"rnn.bias_ih_{name}"]


def compute_logits(parameters: Any, x: Any) -> Any:
    return x @ parameters["output.weight"].T + parameters["output.bias"]


def make_initial_state(workload: Workload) -> Any:
    return (jnp.zeros((workload.B, workload.hidden_size)),) * (1 + (workload.cell == "lstm"))


def run_layer(workload: Workload, parameters: Any, name: str, x: Any, mask: Any) -> Any:
    reverse = name.endswith("reverse")

    def scan_step(state: Any, inputs: Any) -> Any:
        new_state = run_cell(workload, parameters, name, inputs[0], state)
        if reverse and workload.has_lengths:  # forward, padding can't affect the loss
            new_state = tuple(jnp.where(inputs[1][:, None], a, b) for a, b in zip(new_state, state))
        return new_state, new_state[0]

    inputs = project_input(parameters, name, x), mask
    return jax.lax.scan(scan_step, make_initial_state(workload), inputs, reverse=reverse)[1]


def make_training_step(workload: Workload, device: str, thread_count: int) -> Callable[..., float]:
    def compute_loss(parameters: Any, ids: Any, targets: Any) -> Any:
        x, is_scored = parameters["embedding.weight"][ids], targets >= 0
        mask = is_scored.reshape(ids.shape)
        for i in range(workload.layer_count):
            names = (f"l{i}", f"l{i}_reverse")[: 1 + workload.bidirectional]
            outputs = [run_layer(workload, parameters, name, x, mask) for name in names]
            x = jnp.concatenate(outputs, -1)
        log_p = jax.nn.log_softmax(compute_logits(parameters, x.reshape(len(targets), -1)))
        target_log_p = jnp.take_along_axis(log_p, (targets * is_scored)[:, None], 1)
        return -(target_log_p[:, 0] * is_scored).sum() / is_scored.sum()

    def update_weights(parameters: Any, ids: Any, targets: Any) -> Any:
        loss, grads = jax.value_and_grad(compute_loss)(parameters, ids, targets)
        return jax.tree.map(lambda p, grad: p - LEARNING_RATE * grad, parameters, grads), loss

    compiled_update = jax.jit(update_weights, donate_argnums=0)
    weights = jax.tree.map(jnp.array, workload.make_weights())

    def train_step(ids: Any, targets: Any, lengths: Any) -> float:
        nonlocal weights
        weights, loss = compiled_update(weights, ids, targets)
        return float(loss)

    return train_step


def make_sampler(workload: Workload, device: str, thread_count: int) -> Callable[[], Any]:
    def generate_tokens(parameters: Any, key: Any) -> Any:
        def sample_token(carry: Any, noise: Any) -> Any:
            x, states = parameters["embedding.weight"][carry[0]], []
            for i, state in enumerate(carry[1]):
                x_projection = project_input(parameters, f"l{i}", x)
                states.append(run_cell(workload, parameters, f"l{i}", x_projection, state))
                x = states[-1][0]
            token = (compute_logits(parameters, x) + noise).argmax(1)
            return (token, states), token

        initial_carry = jnp.zeros(1, int), [make_initial_state(workload)] * workload.layer_count
        noise = jax.random.gumbel(key, (workload.T, workload.vocabulary_size))
        return jax.lax.scan(sample_token, initial_carry, noise)[1]

    compiled_update, weights = (
        jax.jit(generate_tokens),
        jax.tree.map(jnp.array, workload.make_weights()),
    )
    return lambda: compiled_update(weights, jax.random.key(0)).tolist()
