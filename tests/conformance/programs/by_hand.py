"""Forget-gate bias initialization, then manual gradient descent with truncated BPTT."""

import torch
from torch import nn

# ---- The code below is the same for PyTorch and tinyrnn.

H = 6


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(1, H), nn.Linear(H, 1)

    def forward(self, x, state):
        output, state = self.lstm(x, state)
        return self.out(output), state


def main(initialize):
    model = initialize(Forecaster())
    with torch.no_grad():
        model.lstm.bias_ih_l0[H : 2 * H] = 1
        model.lstm.bias_hh_l0[H : 2 * H] *= 0
        model.out.weight *= 0.5
    wave = (torch.arange(481) % 4 - 1.5).reshape(-1, 1, 1)
    state, losses = None, []
    for start in range(0, 480, 8):
        prediction, state = model(wave[start : start + 8], state)
        state = tuple(state_tensor.detach() for state_tensor in state)
        loss = ((prediction - wave[start + 1 : start + 9]) ** 2).mean()
        loss.backward()
        with torch.no_grad():
            for p in model.parameters():
                p -= 0.2 * p.grad
                p.grad = None
        losses.append(float(loss.detach()))
    return losses, losses[-1] < losses[0] / 10
