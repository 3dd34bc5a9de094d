"""One to one: the input is an image and the output is a label, with no time dimension.

This is a feedforward classifier. The four recurrent task types use the same training loop: forward
pass, loss, backward pass, optimizer step.

    python examples/digits.py
    python examples/digits.py --data optdigits.tra
"""

import common
import images
import numpy as np

import tinyrnn as tr
from tinyrnn import data, nn, optim
from tinyrnn.nn import functional as F


def main() -> None:
    parser = common.create_parser(__doc__)
    images.add_data_option(parser)
    args = common.parse_arguments(parser)
    rng = np.random.default_rng(args.seed)
    train, test = images.load_digits(args.data, rng, common.get_file_options(args))

    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))
    model.to(args.backend)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.95)
    examples = list(zip(train.images.reshape(-1, 64), train.labels))
    for _ in (bar := common.track_progress(range(2 if args.quick else 30))):
        for pixels, labels in data.DataLoader(examples, batch_size=64, shuffle=True):
            loss = F.cross_entropy(model(pixels), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
        bar.set_postfix(loss=loss.item(), refresh=False)

    model.eval()
    with tr.no_grad():
        predictions = model(tr.tensor(test.images.reshape(-1, 64))).argmax(dim=1).numpy()

    titles = [
        f"{label} read as {prediction}" for label, prediction in zip(test.labels, predictions)
    ]
    print(images.format_images(test.images[:6], titles[:6]))
    error_indices = np.flatnonzero(predictions != test.labels)
    print(f"{len(error_indices)} of the {len(predictions)} held-out digits are misclassified")
    if len(error_indices) and (axes := common.create_axes(3, 8, figsize=(9, 4.2))) is not None:
        axes[0, 0].figure.suptitle("Held-out digits that the network misclassifies")
        for panel in axes.flat:
            panel.set_axis_off()
        for panel, i in zip(axes.flat, error_indices):
            panel.imshow(test.images[i], cmap="gray_r")
            panel.set_title(titles[i], fontsize=10)
        common.save_figure(axes, args, "digits")

    majority_class = np.bincount(train.labels).argmax()
    common.report_score(
        "accuracy", np.mean(predictions == test.labels), np.mean(test.labels == majority_class)
    )


if __name__ == "__main__":
    main()
