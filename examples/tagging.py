"""Many to many, aligned: a part of speech for every word, read in one direction and in two.

In "her duck swims" and "her duck ." only what follows distinguishes a noun from a verb. A
unidirectional LSTM can't use that context, and a bidirectional one can. Both also get each word's
suffixes and shape, the only features of an unknown word. The baseline is each word's most frequent
tag.

    python examples/tagging.py
    python examples/tagging.py --data en_ewt-ud-dev.conllu --test en_ewt-ud-test.conllu
"""

import argparse
import random
import re
from collections import Counter, defaultdict

import common
import numpy as np
from corpora import PAD, UNKNOWN, Tagged, Vocabulary, read_tagged, split_dataset

import tinyrnn as tr
from tinyrnn import data, nn, optim
from tinyrnn.nn import functional as F

Example = tuple[list[list[int]], list[int]]  # ids of the words' features [T, 4], and of tags [T]


def extract_features(word: str) -> list[str]:
    """The word, two suffixes and its shape: "Walking" is walking, -ing, -ng and Xx."""
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else c for c in word)
    shape = re.sub(r"(.)\1+", r"\1", re.sub(r"\d", "9", shape))
    word = word.lower()
    return [f"word {word}", f"last three {word[-3:]}", f"last two {word[-2:]}", f"shape {shape}"]


class Tagger(nn.Module):
    def __init__(self, feature_count: int, tag_count: int, directions: int) -> None:
        self.embedding = nn.Embedding(feature_count, 32)
        with tr.no_grad():  # a rare word gets few updates, so initialize it near zero
            self.embedding.weight.mul_(0.1)
        self.lstm = nn.LSTM(4 * 32, 64, batch_first=True, bidirectional=directions == 2)
        self.dropout = nn.Dropout(0.3)
        self.output = nn.Linear(directions * 64, tag_count)

    def forward(self, ids: tr.Tensor, lengths: tr.Tensor) -> tr.Tensor:
        """From ids [B, T, 4] to logits [B, T, tags]."""
        x = self.embedding(ids).flatten(2)  # a word's four embeddings, concatenated
        # With `lengths`, the reverse direction starts at each sentence's last word, not in padding.
        states, _ = self.lstm(self.dropout(x), lengths=lengths)
        logits: tr.Tensor = self.output(self.dropout(states))
        return logits


def train_model(model: Tagger, examples: list[Example], epochs: int, seed: int) -> None:
    rng = np.random.default_rng(seed)

    def collate_batch(batch: list[Example]) -> tuple[tr.Tensor, tr.Tensor, tr.Tensor]:
        ids, lengths = data.pad([ids for ids, _ in batch])
        # Word dropout: mask some words and suffixes, so that the model learns the UNKNOWN id.
        ids[rng.random(ids.shape) < [0.25, 0.1, 0.02, 0.02]] = UNKNOWN
        return ids, lengths, data.pad([tags for _, tags in batch], PAD)[0]

    optimizer = optim.Adam(model.parameters(), lr=8e-3)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 - epoch / epochs)
    loader = data.DataLoader(examples, batch_size=16, shuffle=True, collate_fn=collate_batch)
    for epoch in range(epochs):
        loss_sum = 0.0
        for ids, lengths, tags in common.track_progress(loader):
            logits = model(ids, lengths)
            loss = F.cross_entropy(logits.flatten(0, 1), tags.flatten(), ignore_index=PAD)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            loss_sum += loss.item()
        scheduler.step()
        print(f"epoch {epoch + 1}: loss {loss_sum / len(loader):.3f}")


def predict(model: Tagger, examples: list[Example]) -> list[int]:
    """The tag of every word of every sentence, in one list."""
    model.eval()
    tags = []
    with tr.no_grad():
        for ids, lengths in data.DataLoader([ids for ids, _ in examples], 64, collate_fn=data.pad):
            for row, length in zip(model(ids, lengths).argmax(2).tolist(), lengths.tolist()):
                tags += row[:length]
    return tags


def generate_sentences(count: int, seed: int) -> list[Tagged]:
    """Sentences such as "we saw her duck ." and "we think her duck swims ." """
    rng = random.Random(seed)
    ambiguous_words = "duck fish cook dance watch play run walk fly train paint jump"
    words = {
        "PRON": "we they you I",
        "VERB": ambiguous_words,
        "NOUN": ambiguous_words,
        "ADJ": "old fast little",
    }
    words |= {"DET": "the a her", "ADV": "today again fast", "ADP": "near behind like"}
    patterns = [
        "PRON saw/VERB her/PRON VERB",
        "PRON saw/VERB her/PRON VERB ADV",
        "PRON saw/VERB her/DET NOUN VERB",
        "PRON saw/VERB her/DET ADJ NOUN ADP DET NOUN",
        "PRON like/VERB DET ADJ NOUN ADV",
        "VERB DET NOUN ADP DET NOUN",
        "NOUN and/CCONJ NOUN VERB ADV",
    ]

    def fill_slot(slot: str) -> tuple[str, str]:
        word, _, tag = slot.rpartition("/")
        return word or rng.choice(words[tag].split()), tag

    return [tuple(map(fill_slot, f"{p} ./PUNCT".split())) for p in rng.choices(patterns, k=count)]


def plot_errors(errors: dict[str, dict[str, float]], args: argparse.Namespace) -> None:
    if (ax := common.create_axes(figsize=(7, 4))) is None:
        return
    for i, (name, rates) in enumerate(errors.items()):
        bars = ax.bar(np.arange(len(rates)) + (i - 1) / 4, rates.values(), 1 / 4, label=name)
        ax.bar_label(bars, fmt="%.1f")
        ax.set_xticks(range(len(rates)), list(rates))
    ax.set(ylabel="error rate (%)", title="Errors on the test set, by word group")
    ax.margins(y=0.2)
    ax.legend(ncols=3, loc="upper center")
    common.save_figure(ax, args, "tagging")


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", metavar="FILE", help="CoNLL-U, or rows of word<TAB>tag")
    parser.add_argument("--test", metavar="FILE", help="to test on (default: a tenth of --data)")
    common.add_file_options(parser)
    args = common.parse_arguments(parser)
    if args.test and not args.data:
        common.fail("--test needs --data, the file to train on")

    options = common.get_file_options(args)
    sentences = (
        read_tagged(args.data, options) if args.data else generate_sentences(2000, args.seed)
    )
    training, test = (
        (sentences, read_tagged(args.test, options))
        if args.test
        else split_dataset(sentences, args.seed)
    )
    if args.quick:
        training, test = training[:500], test[:200]
    print(f"{len(training)} sentences to train on, {len(test)} to test on")
    feature_vocabulary = Vocabulary(
        extract_features(word) for sentence in training for word, _ in sentence
    )
    tags = Vocabulary([tag for _, tag in sentence] for sentence in training)

    def encode_sentence(sentence: Tagged) -> Example:
        ids = [feature_vocabulary.encode(extract_features(word)) for word, _ in sentence]
        return ids, tags.encode(tag for _, tag in sentence)

    word_tag_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for word, tag in (pair for sentence in training for pair in sentence):
        word_tag_counts[word][tag] += 1
    overall_tag_counts = Counter(tag for sentence in training for _, tag in sentence)
    words, true_tags = zip(*(pair for sentence in test for pair in sentence))
    predictions = {
        "most frequent tag": [
            word_tag_counts.get(word, overall_tag_counts).most_common(1)[0][0] for word in words
        ]
    }

    for name, directions in [("one direction", 1), ("two directions", 2)]:
        print(f"\n{name}")
        model = Tagger(len(feature_vocabulary), len(tags), directions).to(args.backend)
        train_model(model, list(map(encode_sentence, training)), 3 if args.quick else 8, args.seed)
        predictions[name] = [
            tags.words[i] for i in predict(model, list(map(encode_sentence, test)))
        ]

    print()
    for row in [
        ("word", "tag", *predictions),
        *list(zip(words, true_tags, *predictions.values()))[:16],
    ]:
        print("".join(f"{cell:17} " for cell in row).rstrip())

    correct_masks = {
        name: np.array(prediction) == np.array(true_tags)
        for name, prediction in predictions.items()
    }
    tag_counts = np.array([len(word_tag_counts.get(word, ())) for word in words])
    word_groups = {"all words": tag_counts >= 0, "seen with one tag": tag_counts == 1}
    word_groups |= {"seen with several": tag_counts > 1, "never seen": tag_counts == 0}
    errors = {
        name: {
            group: 100 * (1 - is_correct[mask].mean())
            for group, mask in word_groups.items()
            if mask.any()
        }
        for name, is_correct in correct_masks.items()
    }
    plot_errors(errors, args)
    print(
        "\n"
        + ", ".join(f"{name} {is_correct.mean():.3f}" for name, is_correct in correct_masks.items())
    )
    common.report_score(
        "accuracy",
        correct_masks["two directions"].mean(),
        correct_masks["most frequent tag"].mean(),
    )


if __name__ == "__main__":
    main()
