"""The examples on images and time series, and the readers of their files."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tinyrnn as tr

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def run(import_example, monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--quick", "--plots", str(tmp_path), *arguments])
        import_example(name).main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def write_file(tmp_path):
    def write(text):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return str(tmp_path / "data.csv")

    return write


def parse_scores(out, metric):
    score_match = re.fullmatch(rf"{metric} ([\d.]+) \(baseline ([\d.]+)\)", out.splitlines()[-1])
    return float(score_match[1]), float(score_match[2])


def generate_digit_rows(import_example, count):
    images, labels = import_example("images").generate_digits(count, np.random.default_rng(0))
    return np.c_[np.rint(images.reshape(-1, 64) * 16), labels].astype(int)


def format_csv(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("name, min_accuracy", [("digits", 0.8), ("caption", 0.2), ("video", 0.35)])
def test_a_classifier_beats_its_baseline(run, backend, name, min_accuracy):
    accuracy, baseline = parse_scores(run(name, "--backend", backend), "accuracy")
    assert accuracy > min_accuracy > baseline


def test_the_forecast_beats_its_baseline(run, backend):
    rmse, baseline = parse_scores(run("forecast", "--backend", backend), "rmse")
    assert rmse < 0.7 * baseline


def test_a_plot_is_saved(run, tmp_path):
    pytest.importorskip("matplotlib")
    run("forecast", "--backend", "numpy")
    assert (tmp_path / "forecast.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["digits", "caption", "video"])
def test_the_score_comes_from_the_held_out_rows_alone(run, import_example, write_file, name):
    rows = generate_digit_rows(import_example, 600)
    rows[408:, 64] = (rows[408:, 64] + 1) % 10  # labels that contradict the training rows
    out = run(name, "--backend", "numpy", "--data", write_file(format_csv(rows)))
    assert parse_scores(out, "accuracy")[0] < 0.1


def test_noise_cannot_be_forecast_better_than_by_linear_autoregression(run, write_file):
    series = np.random.default_rng(0).normal(50, 10, 1000)
    out = run(
        "forecast",
        "--backend",
        "numpy",
        "--window",
        "3",
        "--data",
        write_file(format_csv(zip(series))),
    )
    rmse, baseline = parse_scores(out, "rmse")
    assert baseline == pytest.approx(np.sqrt(np.mean(np.diff(series)[799:] ** 2)), abs=0.006)
    assert rmse > 0.95 * series[800:].std() and "Linear autoregression does as well" in out


def test_a_series_too_short_for_the_window_is_rejected(run, write_file):
    with pytest.raises(SystemExit, match=r"--window must be .* 8 training values"):
        run("forecast", "--backend", "numpy", "--data", write_file(format_csv(zip(range(1, 11)))))


def test_a_caption_names_the_digits_from_left_to_right(import_example):
    caption = import_example("caption")
    constant_images = np.arange(1, 11, dtype=np.float32)[:, None, None] * np.ones(
        (8, 8), np.float32
    )
    digits = import_example("images").Digits(constant_images, np.arange(10))
    for image, text in zip(*caption.compose_images(digits, 50, np.random.default_rng(0))):
        assert text == caption.format_caption(
            [int(intensity) - 1 for intensity in image[0, ::8] if intensity]
        )
        assert caption.decode_caption([*caption.encode_caption(text), 3]) == text
    assert caption.format_caption([1, 8, 0]) == "a one then an eight and a zero"


def test_frame_label_is_the_digit_in_the_slit_and_predictions_are_causal(import_example):
    video = import_example("video")
    constant_images = np.arange(10, dtype=np.float32)[:, None, None] * np.ones((8, 8), np.float32)
    digits = import_example("images").Digits(constant_images, np.arange(10))
    videos, labels = video.generate_videos(digits, 5, np.random.default_rng(0))
    assert (videos[:, :, 0, 0] == labels).all()
    model, frames = video.FrameClassifier(), video.flatten_frames(videos)
    with tr.no_grad():
        full_logits, prefix_logits = model(frames).numpy(), model(frames[:, :10]).numpy()
    np.testing.assert_allclose(full_logits[:, :10], prefix_logits, atol=1e-5)


@pytest.mark.parametrize("separator", ",;\t")
def test_digits_read_the_same_under_a_title_and_a_header(import_example, write_file, separator):
    rows = generate_digit_rows(import_example, 4)
    header = [f"pixel{i}" for i in range(64)] + ["digit"]
    text = format_csv([["Digits", 1998], [], header, *rows], separator)
    images, labels = import_example("images").read_digits(write_file(text))
    assert (images.reshape(4, 64) * 16 == rows[:, :64]).all() and (labels == rows[:, 64]).all()


@pytest.mark.parametrize("index", [True, False])
def test_digits_written_by_pandas_lose_the_header_and_the_index(import_example, write_file, index):
    rows = generate_digit_rows(import_example, 4)
    images, labels = import_example("images").read_digits(
        write_file(pd.DataFrame(rows).to_csv(index=index))
    )
    assert (images.reshape(4, 64) * 16 == rows[:, :64]).all() and (labels == rows[:, 64]).all()


def test_forecast_passes_the_file_options_to_the_reader(run, write_file):
    times = pd.date_range("2000-01-01", periods=60, freq="MS")
    values = np.random.default_rng(0).integers(1000, 2000, 60)
    expected = run("forecast", "--window", "3", "--data", write_file(format_csv(zip(values))))
    rows = [(f"{value / 1000:.3f}", f"{time:%b-%y}") for value, time in zip(values, times)]
    options = ["--column", "1", "--time-column", "2", "--date-format", "%b-%y", "--decimal", ","]
    path = write_file(format_csv([("2000", "month"), *rows[::-1]], "\t"))
    options += ["--header", "--separator", "tab", "--encoding", "ascii", "--data", path]
    assert run("forecast", "--window", "3", *options) == expected


def test_only_reading_a_table_requires_pandas(write_file):
    script = (
        "import sys; sys.modules['pandas'] = None; "
        "import caption, hello, sentiment, tagging, translate, video, forecast; forecast.main()"
    )
    command = [sys.executable, "-c", script, "--backend", "numpy", "--data", write_file("1\n2\n")]
    result = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith('--data requires pandas: pip install ".[examples]"\n')


@pytest.mark.parametrize("index, cell", [(0, "?"), (5, ""), (5, 17), (5, 0.5), (64, 10), (64, "")])
def test_an_invalid_digit_is_rejected_even_on_the_first_line(
    import_example, write_file, index, cell
):
    rows = generate_digit_rows(import_example, 4).tolist()
    rows[0][index] = cell
    with pytest.raises(SystemExit, match=f"line 1: .*column {index + 1} "):
        import_example("images").read_digits(write_file(format_csv(rows)))


def test_digits_sorted_by_label_are_rejected(import_example, write_file):
    rows = generate_digit_rows(import_example, 100)
    with pytest.raises(SystemExit, match="shuffle"):
        import_example("images").load_digits(
            write_file(format_csv(rows[rows[:, 64].argsort()])), None
        )
