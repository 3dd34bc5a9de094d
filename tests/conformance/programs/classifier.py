"""A bidirectional LSTM classifies the sentiment of sentences of different lengths."""

import torch
from torch import nn, optim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader


def pad(sequences, value):
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return pad_sequence(sequences, batch_first=True, padding_value=value), lengths


def run_padded(layer, x, lengths):
    output, state = layer(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    return pad_packed_sequence(output, batch_first=True)[0], state


# ---- The code below is the same for PyTorch and tinyrnn.

SENTENCES = [
    ("good", 1),
    ("the film was bad", 0),
    ("not bad", 1),
    ("the long film was not good", 0),
    ("the film was good", 1),
    ("bad", 0),
    ("the long film was not bad", 1),
    ("not good", 0),
]
WORDS = ["<pad>", *sorted({word for text, _ in SENTENCES for word in text.split()})]


def collate(batch):
    sequences = [torch.tensor([WORDS.index(word) for word in text.split()]) for text, _ in batch]
    return *pad(sequences, 0), torch.tensor([label for _, label in batch])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), 6, padding_idx=0)
        self.lstm = nn.LSTM(6, 5, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.LayerNorm(20), nn.Linear(20, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, ids, lengths):
        output, (h, _) = run_padded(self.lstm, self.embedding(ids), lengths)
        average = output.sum(dim=1) / lengths.unsqueeze(1)
        return self.head(torch.cat([h[-2], h[-1], average], dim=-1)).squeeze(-1)


def main(initialize):
    model = initialize(Classifier())
    optimizer = optim.AdamW(model.parameters(), lr=0.01, eps=1e-6)
    losses = []
    for _ in range(25):
        model.train()
        for ids, lengths, labels in DataLoader(SENTENCES, batch_size=3, collate_fn=collate):
            logits = model(ids, lengths)
            loss = nn.functional.binary_cross_entropy_with_logits(logits, labels.float())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
            optimizer.step()
            losses.append(loss.item())
    model.eval()
    with torch.no_grad():
        ids, lengths, labels = collate(SENTENCES)
        accuracy = ((model(ids, lengths) > 0).long() == labels).float().mean()
    return losses, f"{accuracy:.0%}"
