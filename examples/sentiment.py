"""Many to one: an LSTM reads a sentence, and its final hidden state predicts the sentiment.

Sentences in a batch differ in length. They are padded, and `lengths` tells the layer where each
one ends. Naive Bayes, which only counts words, runs beside it. It fails on the sentences generated
here, where "not" and "but" make the order matter. On a few thousand real reviews it is as good.

    python examples/sentiment.py
    python examples/sentiment.py --data amazon_cells_labelled.txt yelp_labelled.txt
    python examples/sentiment.py --data rt-polarity.pos rt-polarity.neg --encoding cp1252
"""

import argparse
import random

import common
import numpy as np
from corpora import Vocabulary, read_labelled, split_dataset
from tokenization import tokenize

import tinyrnn as tr
from tinyrnn import data, nn, optim
from tinyrnn.nn import functional as F

Example = tuple[list[int], int]  # the ids of a sentence's words, and 1 if it is positive


class Classifier(nn.Module):
    def __init__(self, vocabulary_size: int, size: int = 64) -> None:
        self.embedding = nn.Embedding(vocabulary_size, size)
        with tr.no_grad():  # a rare word gets few updates, so initialize it near zero
            self.embedding.weight.mul_(0.1)
        self.lstm = nn.LSTM(size, size, batch_first=True)
        self.dropout = nn.Dropout(0.5)
        self.output = nn.Linear(size, 2)

    def forward(self, ids: tr.Tensor, lengths: tr.Tensor) -> tr.Tensor:
        """From ids [B, T] to logits [B, 2]."""
        _, (h, _) = self.lstm(self.dropout(self.embedding(ids)), lengths=lengths)
        logits: tr.Tensor = self.output(self.dropout(h[-1]))  # h at each sentence's last word
        return logits


def collate_batch(examples: list[Example]) -> tuple[tr.Tensor, tr.Tensor, tr.Tensor]:
    ids, lengths = data.pad([ids for ids, _ in examples])
    return ids, lengths, tr.tensor([label for _, label in examples])


def train_model(model: Classifier, examples: list[Example], epochs: int) -> None:
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 - epoch / epochs)
    loader = data.DataLoader(examples, batch_size=32, shuffle=True, collate_fn=collate_batch)
    for epoch in range(epochs):
        loss_sum = 0.0
        for ids, lengths, labels in common.track_progress(loader):
            loss = F.cross_entropy(model(ids, lengths), labels)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            loss_sum += loss.item()
        scheduler.step()
        print(f"epoch {epoch + 1}: loss {loss_sum / len(loader):.3f}")


def predict(model: Classifier, sentences: list[list[int]]) -> list[float]:
    """For each sentence, the probability that it is positive."""
    model.eval()
    loader = data.DataLoader(sentences, batch_size=256, collate_fn=data.pad)
    with tr.no_grad():
        return [p for batch in loader for p in F.softmax(model(*batch), 1)[:, 1].tolist()]


def predict_naive_bayes(
    examples: list[Example], sentences: list[list[int]], size: int
) -> list[bool]:
    """Classify with multinomial naive Bayes and add-one smoothing."""
    counts = np.ones((2, size))
    for ids, label in examples:
        np.add.at(counts[label], ids, 1)
    log_p = np.log(counts / counts.sum(1, keepdims=True))
    prior = np.log(1 + np.bincount([label for _, label in examples], minlength=2))
    return [bool((prior + log_p[:, ids].sum(1)).argmax()) for ids in sentences]


def generate_reviews(count: int, seed: int) -> list[tuple[str, int]]:
    """Reviews in which "not" negates an adjective, and the clause after "but" sets the label."""
    rng = random.Random(seed)
    nouns = ["film", "plot", "acting", "music", "ending", "script", "cast", "pace"]
    adjectives = [["bad", "dull", "weak", "awful"], ["good", "fine", "great", "moving"]]

    def generate_clause(label: int) -> str:
        is_negated = rng.random() < 0.3
        adverb = "not " * is_negated + rng.choice(["", "", "very ", "really "])
        return f"the {rng.choice(nouns)} is {adverb}{rng.choice(adjectives[label ^ is_negated])}"

    reviews = []
    for label in rng.choices([0, 1], k=count):
        first_clause = rng.choice(
            ["", f"{generate_clause(label)} and ", f"{generate_clause(1 - label)} but "]
        )
        reviews.append((first_clause + generate_clause(label), label))
    return reviews


def plot_predictions(
    model: Classifier,
    vocabulary: Vocabulary,
    sentences_to_plot: list[list[str]],
    args: argparse.Namespace,
) -> None:
    """Plot the prediction for each prefix of each sentence."""
    if (axes := common.create_axes(len(sentences_to_plot), figsize=(8, 7))) is None:
        return
    for ax, words in zip(np.ravel(axes), sentences_to_plot):
        ids = vocabulary.encode(words)
        ax.plot(predict(model, [ids[: t + 1] for t in range(len(ids))]), "o-")
        ax.axhline(0.5, color="grey", linestyle=":")
        ax.set_xticks(range(len(words)), map(common.format_label, words), rotation=30, ha="right")
        ax.set(ylim=(-0.08, 1.08), ylabel="p(positive)")
    np.ravel(axes)[0].set_title("The prediction after each word")
    common.save_figure(axes, args, "sentiment")


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", nargs="+", metavar="FILE", help="rows of sentence<TAB>0 or 1")
    common.add_file_options(parser)
    args = common.parse_arguments(parser)

    options = common.get_file_options(args)
    reviews = read_labelled(args.data, options) if args.data else generate_reviews(5000, args.seed)
    labels = {tokenize(text): label for text, label in reviews}
    training, test = split_dataset(labels, args.seed)
    if args.quick:
        training, test = training[:1500], test[:200]
    vocabulary = Vocabulary(training, min_count=2)
    examples = [(vocabulary.encode(words), labels[words]) for words in training]
    print(f"{len(training)} sentences to train on, {len(test)} to test on")

    model = Classifier(len(vocabulary)).to(args.backend)
    train_model(model, examples, epochs=3 if args.quick else 4)

    def compute_accuracy(predictions: list[bool]) -> float:
        return sum(
            prediction == labels[words] for prediction, words in zip(predictions, test)
        ) / len(test)

    sentences = [vocabulary.encode(words) for words in test]
    probabilities = predict(model, sentences)
    print("\nlabel  p(positive)")
    for words, probability in zip(test[:6], probabilities):
        print(f"{labels[words]:5}  {probability:11.2f}  {' '.join(words)}")
    sentences_to_plot = sorted(test, key=lambda words: ("but" not in words, abs(len(words) - 11)))[
        :3
    ]
    plot_predictions(model, vocabulary, [list(words) for words in sentences_to_plot], args)

    score = compute_accuracy([probability > 0.5 for probability in probabilities])
    bayes_score = compute_accuracy(predict_naive_bayes(examples, sentences, len(vocabulary)))
    note = ": counting words does about as well, or better" if bayes_score > score - 0.02 else ""
    print(f"\nnaive Bayes {bayes_score:.3f}, LSTM {score:.3f}{note}")
    majority = 2 * sum(label for _, label in examples) > len(examples)
    common.report_score("accuracy", score, compute_accuracy([majority] * len(test)))


if __name__ == "__main__":
    main()
