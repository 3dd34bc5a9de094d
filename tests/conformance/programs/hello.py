"""A first program, as a lecture would write it: an unrolled RNN learns "hello"."""

import torch
from torch import nn, optim
from torch.utils.data import DataLoader, Dataset

# ---- The code below is the same for PyTorch and tinyrnn.

LETTERS = ["h", "e", "l", "o"]


class Hello(Dataset):
    def __init__(self):
        ids = [LETTERS.index(letter) for letter in "hello"]
        self.x = torch.eye(4)[ids[:-1]].unsqueeze(0)
        self.y = torch.tensor([ids[1:]])

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(input_size=4, hidden_size=3, batch_first=True)
        self.out = nn.Linear(3, 4)

    def forward(self, x):
        h = torch.zeros(1, x.shape[0], 3)
        outputs, self.states = torch.tensor([]), []
        for t in range(x.shape[1]):
            _, h = self.rnn(x[:, t].unsqueeze(1), h)
            h.retain_grad()
            self.states.append(h)
            outputs = torch.cat([outputs, self.out(h).transpose(0, 1)], dim=1)
        return outputs


def main(initialize):
    net = initialize(Net())
    criterion, optimizer = nn.CrossEntropyLoss(), optim.SGD(net.parameters(), lr=0.5)
    metrics = []
    for _ in range(100):
        for x, y in DataLoader(Hello(), batch_size=1, shuffle=True):
            outputs = net(x)
            criterion(outputs[0, -1], y[0, -1]).backward(retain_graph=True)
            state_grad_norms = torch.tensor([h.grad.abs().sum() for h in net.states])

            optimizer.zero_grad()
            loss = 0
            for output, target in zip(outputs[0], y[0]):
                loss += criterion(output, target)
            loss /= 4
            loss.backward()
            optimizer.step()
            metrics.append([loss.item(), *state_grad_norms.tolist()])
    word = "".join(LETTERS[i] for i in outputs.argmax(dim=2).squeeze())
    return metrics, f"{word} {loss:.1f}"
