"""One to many: an image is the input at the first time step, and the output is a sentence.

Each image contains one, two or three digits, and its caption is such as "a seven and an eight".
Later inputs are zero, so the hidden state must encode both the image and the position in the
caption. A caption counts only if every word is correct. The held-out images are made of held-out
digits, and the baseline always predicts the most frequent caption.

    python examples/caption.py
    python examples/caption.py --data optdigits.tra
"""

from collections import Counter

import common
import images
import numpy as np
from images import Digits, Floats

import tinyrnn as tr
from tinyrnn import data, nn, optim
from tinyrnn.nn import functional as F

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
WORDS = [*NAMES, "a", "an", "and", "then", "<end>"]
SLOT_COUNT = 3  # the maximum number of digits in an image
MAX_CAPTION_LENGTH = 3 * SLOT_COUNT  # "a one then a two and a three <end>"
IGNORE_INDEX = -100  # a target that cross_entropy ignores


def format_caption(labels: list[int]) -> str:
    *leading_phrases, last_phrase = [
        f"{'an' if label == 8 else 'a'} {NAMES[label]}" for label in labels
    ]
    return f"{' then '.join(leading_phrases)} and {last_phrase}" if leading_phrases else last_phrase


def compose_images(
    digits: Digits, count: int, rng: np.random.Generator
) -> tuple[Floats, list[str]]:
    """Return images [count, 8, 8 × SLOT_COUNT] with digits in some slots, and their captions."""
    digit_indices = rng.integers(len(digits.labels), size=(count, SLOT_COUNT))
    slot_mask = rng.permuted(
        np.arange(SLOT_COUNT) <= rng.integers(SLOT_COUNT, size=(count, 1)), axis=1
    )
    tiles = digits.images[digit_indices] * slot_mask[:, :, None, None]
    captions = [
        format_caption(row[mask].tolist())
        for row, mask in zip(digits.labels[digit_indices], slot_mask)
    ]
    return tiles.swapaxes(1, 2).reshape(count, 8, -1), captions


class Captioner(nn.Module):
    def __init__(self, feature_count: int = 24, hidden_size: int = 96) -> None:
        self.encoder = nn.Sequential(
            nn.Linear(64, 128),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(128, feature_count),
            nn.LayerNorm(
                feature_count
            ),  # large features would saturate the gates, and stall learning
        )
        self.rnn = nn.GRU(SLOT_COUNT * feature_count, hidden_size, batch_first=True)
        self.output = nn.Linear(hidden_size, len(WORDS))

    def forward(self, composites: tr.Tensor, steps: int) -> tr.Tensor:
        """From images [B, 8, 8 × SLOT_COUNT] to logits [B, steps, words]."""
        B = len(composites)
        # The same encoder is applied to each slot, as in a convolution.
        tiles = composites.reshape(B, 8, SLOT_COUNT, 8).transpose(1, 2).reshape(B, SLOT_COUNT, 64)
        image_features = self.encoder(tiles).reshape(B, 1, -1)
        states, _ = self.rnn(F.pad(image_features, (0, 0, 0, steps - 1)))
        logits: tr.Tensor = self.output(states)
        return logits


def encode_caption(caption: str) -> list[int]:
    return [WORDS.index(word) for word in [*caption.split(), "<end>"]]


def decode_caption(ids: list[int]) -> str:
    return " ".join(WORDS[i] for i in ids).partition("<end>")[0].strip()


def main() -> None:
    parser = common.create_parser(__doc__)
    images.add_data_option(parser)
    args = common.parse_arguments(parser)
    rng = np.random.default_rng(args.seed)
    train, test = images.load_digits(args.data, rng, common.get_file_options(args))

    model = Captioner().to(args.backend)
    steps = 400 if args.quick else 2000
    optimizer = optim.Adam(model.parameters(), lr=0.005)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    caption_counts: Counter[str] = Counter()
    for _ in (bar := common.track_progress(range(steps))):
        composites, captions = compose_images(train, 48, rng)
        caption_counts.update(captions)
        targets, _ = data.pad([encode_caption(caption) for caption in captions], IGNORE_INDEX)
        logits = model(tr.tensor(composites), targets.shape[1])
        loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        bar.set_postfix(loss=loss.item(), refresh=False)

    composites, captions = compose_images(test, 300 if args.quick else 3000, rng)
    model.eval()
    with tr.no_grad():
        ids = model(tr.tensor(composites), MAX_CAPTION_LENGTH).argmax(dim=2).tolist()
    predictions = [decode_caption(row) for row in ids]

    titles = [
        f'"{a}"' if a == b else f'"{a}"\nshould be "{b}"' for a, b in zip(predictions, captions)
    ]
    for i in range(3):
        print(images.format_images(composites[i : i + 1], titles[i : i + 1]), end="\n\n")
    if (axes := common.create_axes(3, 4, figsize=(12, 5))) is not None:
        for panel, composite, title in zip(axes.flat, composites, titles):
            panel.imshow(composite, cmap="gray_r")
            panel.set(xticks=[], yticks=[])
            panel.set_xlabel(title, fontsize=9)
        common.save_figure(axes, args, "caption")

    [(most_frequent_caption, _)] = caption_counts.most_common(1)
    correct_count = sum(a == b for a, b in zip(predictions, captions))
    common.report_score(
        "accuracy",
        correct_count / len(captions),
        captions.count(most_frequent_caption) / len(captions),
    )


if __name__ == "__main__":
    main()
