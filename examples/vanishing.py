"""Vanishing and exploding gradients, in an RNN in which every quantity is a scalar:

    h_t = tanh(w h_{t-1} + x_t)

Each time step of the backward pass multiplies the gradient by w (1 - h_t²), so it shrinks or grows
geometrically. The same product is the sensitivity of a later hidden state to an early input.
"""

import common
import numpy as np

import tinyrnn as tr
from tinyrnn import nn, optim

T = 30


def run_rnn(w: float | tr.Tensor, h: tr.Tensor, inputs: list[float]) -> list[tr.Tensor]:
    """Return the hidden states h_0 to h_T."""
    states = [h]
    for x in inputs:
        states.append(tr.tanh(w * states[-1] + x))
    return states


def compute_state_gradients(
    w: float, inputs: list[float], backend: str
) -> tuple[list[float], list[float]]:
    """∂h_T/∂h_t for t from T back to 0: from the engine, and from the closed form."""
    states = run_rnn(w, tr.tensor(0.0, tr.float64, requires_grad=True, backend=backend), inputs)
    for h in states:
        h.retain_grad()
    states[-1].backward()
    factors = [w * (1 - h.item() ** 2) for h in reversed(states[1:])]
    engine = [h.grad.item() for h in reversed(states) if h.grad is not None]
    return engine, np.cumprod([1, *factors]).tolist()


def compute_input_sensitivity(w: float, inputs: list[float], backend: str) -> list[float]:
    """Return the change in each hidden state when the first input increases by 1."""
    zero = tr.tensor(0.0, tr.float64, backend=backend)
    a, b = run_rnn(w, zero, inputs), run_rnn(w, zero, [inputs[0] + 1, *inputs[1:]])
    return [abs((x - y).item()) for x, y in zip(a[1:], b[1:])]


def train_near_cliff(clip: bool, backend: str) -> list[tuple[float, float, float]]:
    """Train w so that h_T is 0.3 from a tiny h_0. Return each step's w, loss and gradient norm."""
    w, h = tr.tensor(1.35, requires_grad=True, backend=backend), tr.tensor(1e-4)
    optimizer, history = optim.SGD([w], lr=0.2), []
    for _ in range(8):
        loss = (run_rnn(w, h, [0.0] * T)[-1] - 0.3) ** 2
        optimizer.zero_grad()
        loss.backward()
        grad_norm = nn.utils.clip_grad_norm_(w, 0.05 if clip else float("inf"))
        history.append((w.item(), loss.item(), grad_norm.item()))
        optimizer.step()
    return history


def main() -> None:
    args = common.parse_arguments(common.create_parser(__doc__))
    noise = (0.3 * tr.randn(T)).tolist()
    # With no input h stays at 0, where tanh is steepest. Then tanh never saturates.
    cases = {"w = 0.5": (0.5, noise), "w = 1": (1.0, noise), "w = 1.5, no input": (1.5, [0.0] * T)}
    gradients = {
        name: compute_state_gradients(w, inputs, args.backend)
        for name, (w, inputs) in cases.items()
    }
    sensitivities = {
        name: compute_input_sensitivity(w, inputs, args.backend)
        for name, (w, inputs) in cases.items()
    }

    print(f"{'∂h_T/∂h_t, time steps back:':34}" + "".join(f"{n:11}" for n in (1, 10, 20, T)))
    for name, curves in gradients.items():
        for source, values in zip(("engine", "closed form"), curves):
            print(f"  {name:19}{source:13}" + "".join(f"{values[n]:11.3g}" for n in (1, 10, 20, T)))
    print(f"\n{'Effect of x_1 at time step:':34}" + "".join(f"{n:11}" for n in (1, 10, 20, T)))
    for name, values in list(sensitivities.items())[:2]:
        print(f"  {name:32}" + "".join(f"{values[n - 1]:11.3g}" for n in (1, 10, 20, T)))

    unclipped, clipped = train_near_cliff(False, args.backend), train_near_cliff(True, args.backend)
    print(f"\nTraining where the gradient explodes\n{'plain SGD':>24}{'with clipping':>32}")
    print("step" + f"{'w':>9}{'loss':>10}{'grad norm':>10} " * 2)
    for step, rows in enumerate(zip(unclipped, clipped)):
        print(f"{step:4}" + "".join(f"{w:9.3f}{loss:10.5f}{g:10.2g} " for w, loss, g in rows))

    if (axes := common.create_axes(1, 3, figsize=(12, 3.6))) is not None:
        for name, (engine, formula) in gradients.items():
            (line,) = axes[0].semilogy(formula, label=name)
            axes[0].semilogy(engine, ".", color=line.get_color())
        for name, values in list(sensitivities.items())[:2]:
            axes[1].semilogy(range(1, T + 1), values, label=name)
        ws = tr.tensor(np.linspace(0.2, 1.6, 400))
        axes[2].plot(ws, (run_rnn(ws, 1e-4 + 0 * ws, [0.0] * T)[-1] - 0.3) ** 2, color="gray")
        for name, history, style in (
            ("plain SGD", unclipped, "C3o--"),
            ("clipped", clipped, "C0.-"),
        ):
            axes[2].plot(*list(zip(*history))[:2], style, label=name)
        axes[0].set(title="Backward: closed form (lines), engine (dots)", xlabel="time steps back")
        axes[0].set(ylabel="∂h_T/∂h_t")
        axes[1].set(
            title="Forward: the first input's effect decays",
            xlabel="time step",
            ylabel="change in h_t",
        )
        axes[2].set(title="A cliff in the loss", xlabel="w", ylabel="loss")
        for panel in axes:
            panel.legend()
        common.save_figure(axes, args, "vanishing")


if __name__ == "__main__":
    main()
