"""Properties of a text, the search for cells, and the report, in a real browser too."""

import errno
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import cli, lm, views
from tinyrnn.views.properties import compute_properties
from tinyrnn.views.reading import iterate_activations, list_units

HTML_INJECTION = (
    "</script><script>document.title='owned'</script><img src=x><!-- DATA_GOES_HERE &amp;"
)


@pytest.mark.parametrize(
    ("name", "text", "expected_mask"),
    [
        ("inside quotes", 'a "b\nc" “d” e', "0011110011000"),
        ("inside quotes", '"a\n\nb "c"', "110000110"),
        ("inside an if condition", "if (f(x)) g(y)", "00011111000000"),
        ("inside an if condition", "elif a:\n/*if(a)*/", "00000100000000000"),
        ("inside a comment", 'a /* b */ "//" //c\n#d', "001111111000000111000"),
        ("depth of brackets", "a{b(')')}]", "0112222100"),
        ("position in the line", "ab\ncd", "12012"),
        (r"matches \d+", "a12b3", "01101"),
    ],
)
def test_properties(name, text, expected_mask):
    assert "".join(str(int(n)) for n in compute_properties(text, [r"\d+"])[name]) == expected_mask


def generate_text(count):
    """Words of a and b, but of x and y between quotes. Spaces occur in both contexts."""
    random = np.random.default_rng(0)

    def generate_words(letters):
        return "".join(random.choice([*letters, " ", " "], random.integers(5, 30)))

    return "".join(
        f'{generate_words("ab")}"{generate_words("xy")}"{generate_words("ab")}\n'
        for _ in range(count)
    )


@pytest.fixture(scope="module")
def model():
    options = {"hidden": 12, "layers": 1, "embedding": 6, "lr": 0.02, "steps": 250}
    return lm.train(
        text=HTML_INJECTION + generate_text(400), batch_size=16, progress=False, **options
    )


def test_quotation_unit_is_found_and_its_scores_are_correlations(model):
    text = generate_text(30)
    findings = {finding.property: finding for finding in views.find_cells(model, text, "x+")}
    best_score, quotes = (
        findings["inside quotes"].ranking[0],
        compute_properties(text)["inside quotes"],
    )
    assert (
        best_score.held_out > 0.9
        and best_score.held_out > findings["inside quotes"].untrained + 0.1
    )
    assert "matches x+" in findings and "inside a comment" not in findings
    with tr.no_grad(), tr.probe(model.rnn) as p:
        model(model.vocabulary.encode(text)[:, None])
    signals = {"h": p.states["h"], "tanh(c)": np.tanh(p.states["c"])}
    signals |= {f"gate {name}": values for name, values in p.gates.items()}
    for score in findings["inside quotes"].ranking[:20:4]:
        values, half_length = signals[score.unit.signal][0, :, 0, score.unit.number], len(text) // 2
        for time_slice, actual in (
            (slice(half_length), score.chosen),
            (slice(half_length, None), score.held_out),
        ):
            assert score.sign * np.corrcoef(values[time_slice], quotes[time_slice])[
                0, 1
            ] == pytest.approx(actual, abs=2e-3)


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(("tokens", "cell"), [("char", "rnn"), ("byte", "gru"), ("word", "lstm")])
def test_report_has_the_surprisal_of_each_model_type(backend, tokens, cell, lines, tmp_path):
    text = 'Où "est" le café, 친구?\nIci.\n' * 12
    settings = {"tokens": tokens, "cell": cell, "lines": lines, "hidden": 4, "steps": 2}
    model = lm.train(text=text, backend=backend, progress=False, **settings)
    views.inspect(model, out=tmp_path / "r.html", text=text, backend=backend)
    page = (tmp_path / "r.html").read_text("utf-8")
    data = json.loads(re.search('id="data">(.*?)</script>', page)[1])
    assert "".join(data["tokens"]).strip() == text.strip()
    ids = model.vocabulary.encode(text)
    if lines:
        expected = [-log_p for _, log_p in lm.log_probabilities(model, text, backend=backend)]
    else:
        logits = model(ids[:-1, None])[0][:, 0]
        expected = tr.nn.functional.cross_entropy(logits, ids[1:], reduction="none").numpy()
    surprisals = [bits for bits, _ in data["predictions"][1:]]
    np.testing.assert_allclose(surprisals, np.array(expected) / np.log(2), atol=0.011)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out m.npz", ".html"),
        ("--match (", "not a regular expression"),
        ("--match zebra", "too little"),
        ("--start 99999", "past the end"),
        ("--out missing/r.html", "missing"),
    ],
)
def test_invalid_arguments_are_one_line_errors(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.txt").write_text(generate_text(5))
    lm.train("t.txt", "m.npz", hidden=3, steps=1, progress=False)
    assert cli.main(["inspect", "m.npz", "t.txt", *arguments.split()]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.fixture
def run_inspect(tmp_path, monkeypatch):
    """A function that runs `tinyrnn inspect` in `tmp_path` and returns its exit status."""
    monkeypatch.chdir(tmp_path)
    Path("t.txt").write_text(generate_text(3))
    lm.train("t.txt", "m.npz", hidden=3, steps=1, backend="numpy", progress=False)
    return lambda *flags: cli.main(["inspect", "m.npz", "t.txt", "--backend", "numpy", *flags])


@pytest.mark.parametrize("content", [b"<title>tinyrnn inspect</title>My homework", b"\xff\xfe"])
def test_only_a_report_is_replaced_without_overwrite(content, run_inspect, capsys):
    report = Path("report.html")
    report.write_bytes(content)
    assert run_inspect() == 1 and "--overwrite" in capsys.readouterr().err
    assert report.read_bytes() == content
    assert run_inspect("--overwrite") == 0 and report.read_bytes().startswith(b"<!doctype html>")
    report.write_bytes(report.read_bytes().replace(b"\n", b"\r\n"))  # Windows newlines
    assert run_inspect("--start", "7") == 0 and b"characters 7 to" in report.read_bytes()


def test_file_created_during_the_search_is_not_replaced(run_inspect, monkeypatch):
    def create_file(*_):
        Path("report.html").write_text("mine")
        return []

    monkeypatch.setattr("tinyrnn.views.report.search_units", create_file)
    assert run_inspect() == 1 and Path("report.html").read_text() == "mine"


def test_full_disk_keeps_the_previous_report(run_inspect, monkeypatch, capsys):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_inspect()
    expected = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert run_inspect("--length", "7") == 1 and "No space" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected


@pytest.fixture
def browser(tmp_path):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,800"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in [*flags.split(), f"user-data-dir={tmp_path / 'profile'}"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_report_in_a_browser(browser, model, tmp_path):
    from selenium.webdriver import ActionChains

    text = HTML_INJECTION + generate_text(30)
    (source := tmp_path / "a&amp;b.txt").write_text(text)
    findings = views.inspect(model, source, tmp_path / "r.html", patterns=["<script>|x"])
    browser.get((tmp_path / "r.html").as_uri())

    def find_elements(selector):
        return browser.find_elements("css selector", selector)

    def get_colours():
        return browser.execute_script("return spans.map(span => span.style.backgroundColor)")

    assert browser.title == "a&amp;b.txt: tinyrnn inspect" and not find_elements("img")
    assert find_elements("#text")[0].get_property("textContent") == text
    assert [button.text for button in find_elements("button")] == [f.property for f in findings]
    assert len(find_elements("#curve polyline")) == 2

    quotes = next(f for f in findings if f.property == "inside quotes")
    find_elements("button")[findings.index(quotes)].click()
    unit = quotes.ranking[0].unit
    assert find_elements("#showing")[0].text.startswith(str(unit))
    windows = iterate_activations(model, model.vocabulary.encode(text), [(0, len(text))])
    values = np.concatenate([values for _, values, _ in windows])[:, list_units(model).index(unit)]
    np.testing.assert_allclose(browser.execute_script("return values"), values, atol=0.005)

    initial_colours = get_colours()
    find_elements("#unit option")[0].click()
    assert "surprisal" in find_elements("#showing")[0].text and get_colours() != initial_colours

    ActionChains(browser).move_to_element(find_elements("#text span:nth-child(31)")[0]).perform()
    logits = model(model.vocabulary.encode(text[:30])[:, None])[0][-1, 0]
    bits = tr.nn.functional.cross_entropy(logits, model.vocabulary.ids[text[30]]).item() / np.log(2)
    tooltip = find_elements("#tooltip")[0].text.splitlines()
    assert tooltip[0] == json.dumps(text[30])
    assert float(tooltip[2].split()[1]) == pytest.approx(bits, abs=0.011)
    assert json.dumps(model.vocabulary.tokens[logits.argmax()]) in tooltip[4]
    assert browser.get_log("browser") == []
