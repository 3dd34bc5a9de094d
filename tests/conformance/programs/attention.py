"""An encoder, and a decoder with attention, learn to reverse sequences of digits."""

import torch
from torch import nn, optim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def run_padded(layer, x, lengths):
    output, state = layer(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    return pad_packed_sequence(output, batch_first=True)[0], state


# ---- The code below is the same for PyTorch and tinyrnn.

F = nn.functional
SOURCE = [[1, 2, 3, 4], [4, 2, 0, 0], [3, 1, 1, 0], [2, 0, 0, 0]]
TARGET = [[4, 3, 2, 1], [2, 4, 0, 0], [1, 1, 3, 0], [2, 0, 0, 0]]


class Translator(nn.Module):
    def __init__(self, size=8):
        super().__init__()
        self.embedding = nn.Embedding(5, size)
        self.encoder = nn.GRU(size, size, batch_first=True)
        self.decoder = nn.GRUCell(2 * size, size)
        self.query = nn.Linear(size, size, bias=False)
        self.out = nn.Linear(size, 5)
        self.out.weight = self.embedding.weight

    def forward(self, source, target=None):
        mask = source != 0
        memory, h = run_padded(self.encoder, self.embedding(source), mask.sum(1))
        h, token, logits = h.squeeze(0), torch.zeros(len(source), dtype=torch.int64), []
        for t in range(source.shape[1]):
            scores = (memory @ self.query(h).unsqueeze(2)).squeeze(2) / h.shape[-1] ** 0.5
            attention = F.softmax(torch.where(mask, scores, float("-inf")), dim=1)
            context = (attention[:, None, :] @ memory)[:, 0]
            h = self.decoder(torch.cat((self.embedding(token), context), 1), h)
            logits.append(self.out(h))
            token = logits[-1].max(dim=1).indices if target is None else target[:, t]
        return torch.stack(logits, dim=1)


def main(initialize):
    model = initialize(Translator())
    optimizer = optim.Adam(model.parameters(), lr=0.03)
    source, target, losses = torch.tensor(SOURCE), torch.tensor(TARGET), []
    for _ in range(40):
        logits = model(source, target)
        loss = F.cross_entropy(logits.reshape(-1, 5), target.reshape(-1), ignore_index=0)
        model.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        predicted_ids = model(source).argmax(-1) * (source > 0)
    return losses, predicted_ids.tolist()
