"""Many to many, delayed: an encoder reads an English sentence, then a decoder writes another.

In training the decoder is fed the true previous token (teacher forcing). At inference it is fed
its own: the most probable token (greedy), or the few most probable prefixes (beam search). With
attention it uses every encoder hidden state at each time step; without, only the final one.

A translation counts if it matches any reference exactly, apart from case and spacing. The baseline
copies the translation of the training sentence that shares the most words. With 20,000 French pairs
the network is far ahead of it; with 5,000 Korean pairs, only a little.

    python examples/translate.py --no-attention
    python examples/translate.py --data fra.txt
"""

import argparse
import random
import re
from collections import defaultdict

import common
import numpy as np
from corpora import END, PAD, START, Vocabulary, read_pairs, split_dataset
from tokenization import join_subwords, tokenize_subwords

import tinyrnn as tr
from tinyrnn import data, nn, optim
from tinyrnn.nn import functional as F

Tokens = tuple[str, ...]
Example = tuple[list[int], list[int]]  # the ids of a sentence and of its translation
MAX_WORDS, MAX_PAIRS = 8, 25_000  # a model this small can only learn short sentences


class Translator(nn.Module):
    def __init__(
        self, source_size: int, target_size: int, attention: bool, H: int, dropout: float = 0.2
    ) -> None:
        E = H // 2
        self.source, self.target = nn.Embedding(source_size, E), nn.Embedding(target_size, E)
        with tr.no_grad():  # a rare word gets few updates, so initialize it near zero
            self.source.weight *= 0.3
            self.target.weight *= 0.3
        self.encoder = nn.GRU(E, H // 2, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(E, H, batch_first=True)
        self.attention, self.dropout = attention, nn.Dropout(dropout)
        self.projection, self.output = (
            nn.Linear(2 * H if attention else H, H),
            nn.Linear(H, target_size),
        )

    def encode(self, sentences: list[list[int]]) -> tuple[tr.Tensor, tr.Tensor, tr.Tensor]:
        """Return the hidden states [B, S, H], their mask [B, S] and the final state [1, B, H]."""
        ids, lengths = data.pad(sentences, PAD)
        memory, h = self.encoder(self.dropout(self.source(ids)), lengths=lengths)
        return memory, ids != PAD, tr.cat([h[:1], h[1:]], 2)

    def decode(
        self, previous_ids: tr.Tensor, memory: tr.Tensor, source_mask: tr.Tensor, h: tr.Tensor
    ) -> tuple[tr.Tensor, tr.Tensor, tr.Tensor | None]:
        """From the previous tokens [B, T] to the output features, h and the attention weights."""
        states, h = self.decoder(self.dropout(self.target(previous_ids)), h)
        weights = None
        if self.attention:
            scores = tr.bmm(states, memory.transpose(1, 2))  # [B, T, S]
            weights = F.softmax(scores.masked_fill(~source_mask.unsqueeze(1), -1e9), 2)
            states = tr.cat([states, tr.bmm(weights, memory)], 2)
        return self.dropout(tr.tanh(self.projection(states))), h, weights


def train_model(model: Translator, examples: list[Example], epochs: int) -> None:
    base_lr = 1 / model.decoder.hidden_size  # a wider network needs a lower learning rate
    optimizer = optim.AdamW(model.parameters(), lr=base_lr, weight_decay=0.3)
    loader = data.DataLoader(examples, batch_size=64, shuffle=True, collate_fn=list)
    steps = epochs * len(loader)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / steps)))
    for epoch in range(epochs):
        loss_sum = 0.0
        for batch in common.track_progress(loader):
            ids, _ = data.pad([[START, *target, END] for _, target in batch], PAD)
            previous_ids, targets = ids[:, :-1], ids[:, 1:]  # teacher forcing
            states, _, _ = model.decode(
                previous_ids, *model.encode([source for source, _ in batch])
            )
            target_mask = targets != PAD  # skip padding in the costly output layer
            logits = model.output(states[target_mask])
            # Label smoothing: 10% of each target is spread over all tokens, to reduce overfitting.
            loss = F.cross_entropy(logits, targets[target_mask], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            scheduler.step()
            loss_sum += loss.item()
        print(f"epoch {epoch + 1}: loss {loss_sum / len(loader):.3f}")
    model.eval()


def run_beam_search(model: Translator, sentences: list[list[int]], width: int) -> list[list[int]]:
    """Keep each sentence's `width` most probable prefixes. A width of 1 is greedy decoding."""
    memory, source_mask, h = model.encode(sentences)
    best_hypotheses: list[tuple[float, list[int]]] = [(-np.inf, [])] * len(
        sentences
    )  # finished hypotheses
    beams = [(row, 0.0, [START]) for row in range(len(sentences))]  # sentence, log p, prefix
    while beams:
        rows, previous_ids = (
            [row for row, _, _ in beams],
            tr.tensor([ids[-1:] for _, _, ids in beams]),
        )
        states, h, _ = model.decode(previous_ids, memory[rows], source_mask[rows], h)
        log_p = F.log_softmax(model.output(states[:, 0]), 1)
        log_p[:, :END] = -np.inf  # never write padding, an unknown word or a second start
        top_log_p, top_ids = (x.tolist() for x in log_p.topk(min(width, log_p.size(1))))
        candidates: dict[int, list[tuple[float, list[int], int]]] = defaultdict(list)
        for i, (row, score, ids) in enumerate(beams):
            for word_log_p, word in zip(top_log_p[i], top_ids[i]):
                candidates[row].append((score + word_log_p, [*ids, word], i))
        beams, parents = [], []
        for row, options in candidates.items():
            for score, ids, parent in sorted(options, reverse=True)[:width]:
                if score <= best_hypotheses[row][0]:
                    break  # more words can only make it less likely
                if ids[-1] == END or len(ids) > 5 * MAX_WORDS:
                    best_hypotheses[row] = score, ids[1:-1]
                else:
                    beams.append((row, score, ids))
                    parents.append(parent)
        h = h[:, np.array(parents, int)]  # each prefix continues from its parent's hidden state
    return [ids for _, ids in best_hypotheses]


def translate_nearest(
    training: list[tuple[Tokens, Tokens]], sentences: list[Tokens]
) -> list[Tokens]:
    """Return the translation of the training sentence with the highest Jaccard similarity."""
    sentence_indices = defaultdict(list)
    for i, (source, _) in enumerate(training):
        for word in set(source):
            sentence_indices[word].append(i)
    index = {word: np.array(rows) for word, rows in sentence_indices.items()}
    sizes, translations = np.array([len(set(source)) for source, _ in training]), []
    for words in map(set, sentences):
        overlap = np.zeros(len(training))
        for word in words & index.keys():
            overlap[index[word]] += 1
        translations.append(training[int((overlap / (sizes + len(words) - overlap)).argmax())][1])
    return translations


def generate_pairs(count: int, seed: int) -> list[tuple[str, str]]:
    """A toy French grammar: articles and colours agree with their noun, and colours follow it."""
    rng = random.Random(seed)
    nouns = [("cat", "chat", 0), ("dog", "chien", 0), ("horse", "cheval", 0), ("wolf", "loup", 0)]
    nouns += [("cow", "vache", 1), ("goat", "chèvre", 1), ("hen", "poule", 1), ("fly", "mouche", 1)]
    articles = [("the", "le", "la"), ("a", "un", "une"), ("my", "mon", "ma")]
    colours = [("black", "noir", "noire"), ("white", "blanc", "blanche"), ("grey", "gris", "grise")]
    verbs = [("sees", "voit"), ("follows", "suit"), ("likes", "aime"), ("finds", "trouve")]

    def generate_phrase() -> tuple[str, str]:
        (english, french, feminine), article = rng.choice(nouns), rng.choice(articles)
        colour, form = rng.choice([*colours, ("", "", "")]), 1 + feminine
        return f"{article[0]} {colour[0]} {english}", f"{article[form]} {french} {colour[form]}"

    sentences = [(generate_phrase(), rng.choice(verbs), generate_phrase()) for _ in range(count)]
    return [(f"{a[0]} {b[0]} {c[0]}.", f"{a[1]} {b[1]} {c[1]}.") for a, b, c in sentences]


def plot_attention(
    weights: tr.Tensor, source: Tokens, target: Tokens, args: argparse.Namespace
) -> None:
    if (ax := common.create_axes(figsize=(6, 5))) is None:
        return
    ax.figure.colorbar(ax.imshow(weights.numpy(), cmap="Blues", vmin=0, vmax=1), label="weight")
    ax.set_xticks(range(len(source)), map(common.format_label, source), rotation=45, ha="right")
    ax.set_yticks(range(len(target) + 1), [*map(common.format_label, target), "<end>"])
    ax.set(title="Attention", xlabel="source token", ylabel="target token")
    common.save_figure(ax, args, "translate")


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", metavar="FILE", help="rows of english<TAB>translation")
    common.add_file_options(parser)
    parser.add_argument("--attention", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--beam", type=int, default=4, help="the beam's width (default: 4)")
    args = common.parse_arguments(parser)
    if args.beam < 1:
        common.fail(f"--beam must be at least 1, not {args.beam}")

    # "Run!" and "Run." with all of their translations stay on one side of the split.
    options = common.get_file_options(args)
    pairs = read_pairs(args.data, options) if args.data else generate_pairs(5000, args.seed)
    groups: dict[Tokens, list[tuple[Tokens, Tokens]]] = defaultdict(list)
    for english, translation in sorted(pairs, key=lambda pair: len(pair[0].strip()))[:MAX_PAIRS]:
        if len(english.split()) <= MAX_WORDS:
            key = tuple(re.findall(r"\w+", english.lower()))
            groups[key].append((tokenize_subwords(english), tokenize_subwords(translation)))
    train_keys, test_keys = split_dataset(groups, args.seed)
    if args.quick:
        train_keys, test_keys = train_keys[:1200], test_keys[:100]
    training = [pair for key in train_keys for pair in groups[key]]
    references = defaultdict(list)
    for source, target in (pair for key in test_keys for pair in groups[key]):
        references[source].append(target)
    test = list(references)
    print(f"{len(pairs)} pairs, of which at most {MAX_PAIRS} of up to {MAX_WORDS} words are used")
    print(f"{len(training)} pairs to train on, {len(test)} English sentences to test on")

    sources = Vocabulary((source for source, _ in training), min_count=2)
    targets = Vocabulary((target for _, target in training), min_count=3)
    H = 256 if args.data and not args.quick else 128
    # A small data set needs more epochs, and more epochs need more dropout.
    epochs = min(45, 220_000 // len(training)) if args.data else 5
    if args.quick:
        epochs = 4
    dropout = 0.35 if epochs > 20 else 0.2
    model = Translator(len(sources), len(targets), args.attention, H, dropout).to(args.backend)
    examples = [(sources.encode(source), targets.encode(target)) for source, target in training]
    train_model(model, examples, epochs)

    results = {"nearest": translate_nearest(training, test)}
    loader = data.DataLoader([sources.encode(words) for words in test], 100, collate_fn=list)
    with tr.no_grad():
        for name, width in [("greedy", 1), ("beam", args.beam)]:
            translations = [ids for batch in loader for ids in run_beam_search(model, batch, width)]
            results[name] = [tuple(targets.words[i] for i in ids) for ids in translations]
        matches = {
            name: [prediction in references[words] for prediction, words in zip(predictions, test)]
            for name, predictions in results.items()
        }
        i = max(
            range(len(test)), key=lambda i: (matches["beam"][i], len(test[i]))
        )  # a long success
        encoder_outputs = model.encode([sources.encode(test[i])])
        _, _, weights = model.decode(tr.tensor([[START, *translations[i]]]), *encoder_outputs)
    if weights is not None:
        plot_attention(weights[0], test[i], results["beam"][i], args)

    for i, words in enumerate(test[:5]):
        print(f"\n{join_subwords(words)}\n  reference  {join_subwords(references[words][0])}")
        for name in ("greedy", "beam"):
            print(f"  {name:9}  {join_subwords(results[name][i])}{'  (match)' * matches[name][i]}")
    scores = {name: sum(is_match) / len(test) for name, is_match in matches.items()}
    print("\n" + ", ".join(f"{name} {score:.3f}" for name, score in scores.items()))
    if scores["nearest"] > scores["beam"] - 0.01:
        print("copying the nearest sentence does about as well, or better: more pairs are needed")
    common.report_score("accuracy", scores["beam"], scores["nearest"])


if __name__ == "__main__":
    main()
