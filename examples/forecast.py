"""Regression: read a window of a time series, and predict the next value with a linear output.

There is no softmax, and the loss is the squared error. The last fifth of the series is held out,
and each of its values is forecast from the true values before it. The baseline repeats the last
value. Linear autoregression, a weighted sum of the same window, is fitted too: on many real series
it does as well as the network. Without --data the series is a noisy Mackey-Glass one, whose next
value is no linear function of its past.

    python examples/forecast.py
    python examples/forecast.py --data daily-min-temperatures.csv
"""

import common
import numpy as np
from numpy.typing import NDArray

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.nn import functional as F
from tinyrnn.utils.data import DataLoader, TensorDataset

Array = NDArray[np.float64]


def generate_mackey_glass(count: int, rng: np.random.Generator) -> Array:
    """A chaotic model of a blood cell count, with a delay of 17 days, measured every sixth day."""
    x = rng.uniform(0.5, 1.3, 18).tolist()
    for _ in range(6 * count):
        x.append(0.9 * x[-1] + 0.2 * x[-18] / (1 + x[-18] ** 10))
    return rng.normal(100 * np.array(x[18::6]), 1, count)


class Forecaster(nn.Module):
    def __init__(self, hidden_size: int = 32) -> None:
        self.rnn = nn.GRU(1, hidden_size, batch_first=True)
        self.output = nn.Linear(hidden_size, 1)

    def forward(self, windows: tr.Tensor) -> tr.Tensor:
        """From windows [B, T] to the value that follows each, [B]."""
        _, h = self.rnn(windows.unsqueeze(2))
        # Predicting the difference, not the level, lets a forecast exceed the training range.
        change: tr.Tensor = self.output(h[0]).squeeze(1)
        return windows[:, -1] + change


def train_model(model: Forecaster, windows: Array, targets: Array, epochs: int) -> None:
    examples = TensorDataset(tr.tensor(windows).float(), tr.tensor(targets).float())
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 - epoch / epochs)
    for _ in (bar := common.track_progress(range(epochs))):
        for x, y in DataLoader(examples, batch_size=64, shuffle=True):
            loss = F.mse_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        scheduler.step()
        bar.set_postfix(loss=loss.item(), refresh=False)


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", metavar="FILE", help="rows of time,value, or of values alone")
    parser.add_argument("--column", type=int, help="of the values, from 1, if there are several")
    parser.add_argument(
        "--time-column",
        type=int,
        nargs="+",
        metavar="COLUMN",
        help="of the times, most significant first; 0 keeps the file's order",
    )
    parser.add_argument("--date-format", metavar="FORMAT", help="for strptime, such as %%d/%%m/%%Y")
    common.add_file_options(parser, numeric=True)
    parser.add_argument("--window", type=int, default=36, help="values read (default: 36)")
    args = common.parse_arguments(parser)
    if args.data is None:
        series = generate_mackey_glass(
            1000 if args.quick else 3000, np.random.default_rng(args.seed)
        )
    else:
        from tables import read_series  # only --data requires pandas

        options = common.get_file_options(args)
        series = np.array(
            read_series(args.data, args.column, args.time_column, args.date_format, options)
        )
    T, train_count = args.window, len(series) * 4 // 5
    if not 1 <= T < train_count // 2:
        common.fail(
            f"--window must be from 1 to under half of the {train_count} training values, not {T}"
        )

    # The scale comes from the training set only, so that no test data leaks into the model.
    mean, std = series[:train_count].mean(), series[:train_count].std() or 1.0
    scaled = (series - mean) / std
    windows = np.lib.stride_tricks.sliding_window_view(scaled[:-1], T)  # windows[i] precedes i + T
    train, targets, test = (
        windows[: train_count - T],
        scaled[T:train_count],
        windows[train_count - T :],
    )

    model = Forecaster().to(args.backend)
    train_model(model, train, targets, epochs=3 if args.quick else 15)
    with tr.no_grad():
        network = model(tr.tensor(test).float()).numpy()
    weights = np.linalg.lstsq(np.c_[train, np.ones(len(train))], targets)[0]
    linear = test @ weights[:-1] + weights[-1]

    actual = series[train_count:]
    scaled_forecasts = {"GRU": network, "linear": linear, "last value": test[:, -1]}
    forecasts = {name: values * std + mean for name, values in scaled_forecasts.items()}
    rmse = {name: np.sqrt(np.mean((values - actual) ** 2)) for name, values in forecasts.items()}
    print(f"{'step':>6}{'truth':>12}" + "".join(f"{name:>12}" for name in forecasts))
    for step, row in enumerate(
        np.column_stack([actual, *forecasts.values()])[:6], start=train_count
    ):
        print(f"{step:6}" + "".join(f"{value:12.2f}" for value in row))
    print(f"{'rmse':>6}{'':12}" + "".join(f"{value:12.2f}" for value in rmse.values()))
    if rmse["linear"] <= 1.05 * rmse["GRU"]:
        print("Linear autoregression does as well here, to within 5%, or better.")
    else:
        print(f"The GRU's error is {1 - rmse['GRU'] / rmse['linear']:.0%} below the linear one's.")

    if (axes := common.create_axes(figsize=(10, 4))) is not None:
        steps = np.arange(train_count, len(series))[:120]
        axes.plot(steps, actual[:120], "k.-", linewidth=0.6, label="truth")
        for name in ("GRU", "linear"):
            axes.plot(steps, forecasts[name][:120], label=f"{name}, rmse {rmse[name]:.2f}")
        axes.set(
            title="The first held-out values, each forecast one step ahead", xlabel="time step"
        )
        axes.figure.legend(loc="outside lower center", ncols=3)
        common.save_figure(axes, args, "forecast")

    common.report_score("rmse", rmse["GRU"], rmse["last value"])


if __name__ == "__main__":
    main()
