"""Many to many, aligned: a label for each frame of a video, from the past alone.

A row of digits slides past a slit two pixels wide, and each frame's label is the digit at the
slit's left edge. One frame often shows too little, so the hidden state must accumulate earlier
frames: accuracy is low at a digit's first frame and high at its last. A feedforward network is
trained for comparison. The held-out videos are made of held-out digits, and the baseline always
predicts the most frequent digit.

    python examples/video.py
    python examples/video.py --data optdigits.tra
"""

import common
import images
import numpy as np
from images import Digits, Floats, Ints

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.nn import functional as F

SLIT_WIDTH = 2
FRAME_COUNT = 24  # the digits move by one pixel a frame, so three of them pass


def generate_videos(digits: Digits, count: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Return videos [count, FRAME_COUNT, 8, SLIT_WIDTH] and labels [count, FRAME_COUNT]."""
    digit_indices = rng.integers(
        len(digits.labels), size=(count, (FRAME_COUNT + SLIT_WIDTH) // 8 + 1)
    )
    strips = digits.images[digit_indices].swapaxes(1, 2).reshape(count, 8, -1)
    frames = np.stack([strips[:, :, t : t + SLIT_WIDTH] for t in range(FRAME_COUNT)], axis=1)
    return frames, digits.labels[digit_indices].repeat(8, axis=1)[:, :FRAME_COUNT]


class FrameClassifier(nn.Module):
    def __init__(self, hidden_size: int = 64) -> None:
        self.rnn = nn.GRU(8 * SLIT_WIDTH, hidden_size, batch_first=True)
        self.output = nn.Linear(hidden_size, 10)

    def forward(self, frames: tr.Tensor) -> tr.Tensor:
        """From frames [B, T, pixels] to logits [B, T, 10]. Time step t uses no later frame."""
        states, _ = self.rnn(frames)
        logits: tr.Tensor = self.output(states)
        return logits


def flatten_frames(videos: Floats) -> tr.Tensor:
    return tr.tensor(videos).flatten(2)


def train_model(model: nn.Module, digits: Digits, steps: int, rng: np.random.Generator) -> None:
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    for _ in (bar := common.track_progress(range(steps))):
        videos, labels = generate_videos(digits, 32, rng)
        logits = model(flatten_frames(videos))
        loss = F.cross_entropy(logits.flatten(0, 1), tr.tensor(labels).flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        bar.set_postfix(loss=loss.item(), refresh=False)


def main() -> None:
    parser = common.create_parser(__doc__)
    images.add_data_option(parser)
    args = common.parse_arguments(parser)
    rng = np.random.default_rng(args.seed)
    train, test = images.load_digits(args.data, rng, common.get_file_options(args))
    videos, labels = generate_videos(test, 100 if args.quick else 1000, rng)

    models = {
        "GRU": FrameClassifier(),
        "feedforward": nn.Sequential(nn.Linear(8 * SLIT_WIDTH, 128), nn.ReLU(), nn.Linear(128, 10)),
    }
    predictions = {}
    for name, model in models.items():
        train_model(model.to(args.backend), train, 50 if args.quick else 1000, rng)
        with tr.no_grad():
            predictions[name] = model(flatten_frames(videos)).argmax(dim=2).numpy()

    print("A held-out video, frame by frame:")
    print(images.format_images(videos[0], [str(label) for label in labels[0]], gap=1), " truth")
    for name, prediction in predictions.items():
        print(*(str(digit).ljust(SLIT_WIDTH) for digit in prediction[0]), name)
    correct_masks = {name: prediction == labels for name, prediction in predictions.items()}
    for name, is_correct in correct_masks.items():
        last_frame_accuracy = is_correct[:, 7::8].mean()
        print(
            f"{name}: accuracy {is_correct.mean():.2f}, "
            f"and {last_frame_accuracy:.2f} on a digit's last frame"
        )

    if (axes := common.create_axes(2, 1, figsize=(9, 5.5))) is not None:
        axes[0].imshow(videos[0, :, :, 0].T, cmap="gray_r", aspect="auto")
        axes[0].set(title="What passes the slit in one video, and the GRU's predictions", yticks=[])
        for t, (prediction, correct) in enumerate(
            zip(predictions["GRU"][0], correct_masks["GRU"][0])
        ):
            axes[0].text(t, 8.7, prediction, ha="center", color="black" if correct else "red")
        axes[0].set_ylim(9.2, -0.5)
        for name, is_correct in correct_masks.items():
            axes[1].plot(is_correct.mean(axis=0), marker="o", label=name)
        axes[1].set(
            xlabel="frame", ylabel="held-out accuracy", ylim=(0, 1), xlim=axes[0].get_xlim()
        )
        axes[1].legend(loc="lower center", ncols=2)
        common.save_figure(axes, args, "video")

    majority_class = np.bincount(train.labels).argmax()
    common.report_score("accuracy", correct_masks["GRU"].mean(), np.mean(labels == majority_class))


if __name__ == "__main__":
    main()
