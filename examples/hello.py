"""The "hello" experiment: an RNN with three hidden units reads "hell" and learns to output "ello".

The first "l" must be followed by "l" and the second by "o", so the hidden state must encode the
earlier letters. In each epoch we also backpropagate the last time step's loss, L4, to see its
gradient at each hidden state and each time step's contribution to the gradient of W_xh.

    python examples/hello.py --seed 2
"""

import common

import tinyrnn as tr
from tinyrnn import nn, optim, views
from tinyrnn.nn.functional import cross_entropy, one_hot

LETTERS = "helo"
INPUTS = one_hot(tr.tensor([[LETTERS.index(letter) for letter in "hell"]]), 4).float()  # [1, 4, 4]
TARGETS = tr.tensor([LETTERS.index(letter) for letter in "ello"])  # [4]
EPOCHS = 100


class Hello(nn.Module):
    def __init__(self) -> None:
        self.rnn = nn.RNN(input_size=4, hidden_size=3, batch_first=True)
        self.output = nn.Linear(3, 4)

    def forward(self, x: tr.Tensor) -> tr.Tensor:
        """From x [1, T, 4] to the logits [T, 4]."""
        states, _ = self.rnn(x)
        logits: tr.Tensor = self.output(states[0])
        return logits


def trace_last_loss(model: Hello) -> tuple[list[float], list[float]]:
    """For each time step t, return Σ|∂L4/∂h_t| and Σ|the contribution of t to ∂L4/∂W_xh|."""
    with tr.probe(model.rnn) as p:
        cross_entropy(model(INPUTS)[-1], TARGETS[-1]).backward()
    state_grads = p.state_grads["h"][0]  # [T, 1, 3]
    contributions = p.weight_grad_by_step(
        "weight_ih_l0"
    )  # [T, 3, 4]; `backward` keeps only their sum
    return abs(state_grads).sum(axis=(1, 2)).tolist(), abs(contributions).sum(axis=(1, 2)).tolist()


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.set_defaults(seed=1)
    args = common.parse_arguments(parser)
    model = Hello().to(args.backend)
    optimizer = optim.SGD(model.parameters(), lr=0.5)
    first_correct_epoch, history = None, []
    print(f"{'':20}{'gradient of L4 at h1 ... h4':31}contribution to W_xh's, t = 1 ... 4")
    print("epoch   loss  pred")
    for epoch in range(1, 21 if args.quick else EPOCHS + 1):
        state_grads, contributions = trace_last_loss(model)
        history.append((state_grads, contributions))

        logits = model(INPUTS)
        loss = cross_entropy(logits, TARGETS)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        prediction = "".join(LETTERS[i] for i in logits.argmax(dim=1))
        if prediction == "ello" and first_correct_epoch is None:
            first_correct_epoch = epoch
        if epoch in (1, 5, first_correct_epoch) or epoch % 10 == 0:
            columns = (
                " ".join(f"{value:.4f}" for value in row) for row in (state_grads, contributions)
            )
            print(f"{epoch:5}  {loss:.3f}  {prediction}  {'    '.join(columns)}")

    summary = (
        f'first predicted "ello" at epoch {first_correct_epoch}'
        if first_correct_epoch
        else 'never predicted "ello"'
    )
    print(f"final loss {loss:.3f}; {summary}")

    if (axes := common.create_axes(1, 2, figsize=(10, 3.6))) is not None:
        state_grad_history, contribution_history = zip(*history)
        views.plot_by_step(state_grad_history, axes[0], "Σ|∂L₄/∂h_t|").set_title(
            "Gradient at each hidden state"
        )
        views.plot_by_step(contribution_history, axes[1], "Σ|contribution to ∂L₄/∂W_xh|")
        axes[1].set_title("Each time step's contribution to the gradient of W_xh")
        common.save_figure(axes, args, "hello")


if __name__ == "__main__":
    main()
