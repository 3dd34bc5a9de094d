"""The examples on text: sentiment, tagging and translation, and the readers that they share."""

import csv
import importlib
import io
import itertools
import re
import sys
from pathlib import Path

import pytest

import tinyrnn as tr
from tinyrnn.nn import functional as F

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def corpora(import_example):
    return import_example("corpora")


@pytest.fixture
def run(import_example, monkeypatch, capsys, tmp_path):
    """Run an example with --quick, and return its score, its baseline and its stdout."""

    def run(name, *arguments, backend="numpy"):
        options = ["--quick", "--backend", backend, "--plots", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *options, *arguments])
        import_example(name).main()
        out = capsys.readouterr().out
        score_match = re.fullmatch(r"accuracy ([\d.]+) \(baseline ([\d.]+)\)", out.splitlines()[-1])
        return float(score_match[1]), float(score_match[2]), out

    return run


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="data.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return write_file


def parse_score(name, out):
    return float(re.search(rf"{name} (\d\.\d+)", out)[1])


def test_sentiment_learns_what_naive_bayes_cannot(run, backend):
    score, baseline, out = run("sentiment", backend=backend)
    assert score > parse_score("naive Bayes", out) + 0.05 and 0.35 < baseline < 0.65


def test_tagging_is_better_in_two_directions(run, backend):
    score, baseline, out = run("tagging", backend=backend)
    assert score > 0.97 and score > parse_score("one direction", out) > baseline


def test_translate_learns_the_toy_grammar(run, backend):
    score, baseline, _ = run("translate", backend=backend)
    assert score > 0.5 > baseline


@pytest.mark.parametrize("name", ["sentiment", "tagging"])
def test_a_plot_is_saved(run, tmp_path, name):
    pytest.importorskip("matplotlib")
    run(name)
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", ["--attention", "--no-attention"])
def test_korean_translates_and_only_attention_has_a_map(run, write_file, tmp_path, option):
    pytest.importorskip("matplotlib")
    path = write_file("".join(f"Go {n} times.\t어서 가자.\n" for n in range(400)))
    score, _, out = run("translate", "--data", path, option)
    assert score == 1 and "어서 가자.  (match)" in out
    assert (tmp_path / "translate.png").exists() == (option == "--attention")


def test_translate_splits_by_english_sentence(run, write_file):
    # Each sentence has a translation of its own, which only a leak could reveal.
    rows = [f"Word{n}{end}\tmot{n}\n" for n in range(30) for end in ".!?"]
    score, baseline, out = run("translate", "--data", write_file("".join(rows)))
    assert score == baseline == 0 and "81 pairs to train on, 9 English" in out


def test_tagging_is_scored_on_the_test_file(run, write_file):
    training = write_file("dogs\tNOUN\nbark\tVERB\n\n" * 100)
    test = write_file("dogs\tNOUN\nbark\tNEW\n", "test.txt")
    assert run("tagging", "--data", training, "--test", test)[:2] == (0.5, 0.5)
    with pytest.raises(SystemExit, match="--test needs --data"):
        run("tagging", "--test", test)


@pytest.mark.parametrize("attention", [True, False])
def test_a_wide_beam_finds_the_most_probable_translation(import_example, attention):
    translate = import_example("translate")
    model = translate.Translator(8, 6, attention, H=16)
    examples = [([4, 5, 6], [4, 4])] * 6 + [([4, 5, 6], [4, 5])] * 6 + [([4, 5, 6], [5])] * 8
    translate.train_model(model, [*examples, *[([7], [5, 5, 4])] * 10], epochs=150)

    def compute_loss(source, target):
        states, _, _ = model.decode(
            tr.tensor([[translate.START, *target]]), *model.encode([source])
        )
        target_ids = tr.tensor([*target, translate.END])
        return F.cross_entropy(model.output(states[0]), target_ids, reduction="sum").item()

    sources = [[4, 5, 6], [7]]
    targets = [list(t) for n in range(5) for t in itertools.product([4, 5], repeat=n)]
    with tr.no_grad():
        best_translations = [
            min(targets, key=lambda target: compute_loss(source, target)) for source in sources
        ]
        assert (
            translate.run_beam_search(model, sources, 20) == best_translations == [[5], [5, 5, 4]]
        )
        assert translate.run_beam_search(model, sources, 1)[0][0] == 4  # greedy decoding differs


FILE_VARIANTS = {
    "plain": lambda text, header: text,
    "windows": lambda text, header: "\ufeff" + text.replace("\n", "\r\n"),
    "header": lambda text, header: f"\ufeff{header}\n{text}",
    "empty rows": lambda text, header: f"\n\t\n{text}\t\n \n",
    "trailing cells": lambda text, header: text.replace("\n", " \t\n"),
}


@pytest.mark.parametrize("make_variant", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variants_give_the_same_rows(corpora, write_file, make_variant):
    path = write_file(make_variant('"So\x85 good.  \t1\n\nDull\t0\n', "sentence\tlabel"))
    assert corpora.read_labelled([path]) == [('"So\x85 good.', 1), ("Dull", 0)]
    path = write_file(make_variant('Word\tNOUN\n#\tSYM\n\n"\tPUNCT\n', "word\tUPOS"))
    assert corpora.read_tagged(path) == [(("Word", "NOUN"), ("#", "SYM")), (('"', "PUNCT"),)]
    path = write_file(make_variant("Go.\tVa !\n\nHi.\t안녕.\n", "English\tFrench"))
    assert corpora.read_pairs(path) == [("Go.", "Va !"), ("Hi.", "안녕.")]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_spreadsheet_quoting_is_removed(corpora, write_file, quoting):
    def write_rows(rows):
        text = io.StringIO()
        csv.writer(text, delimiter="\t", quoting=quoting).writerows(rows)
        return write_file(text.getvalue())

    rows = [('Say "hi".', 1), ('"Dull"', 0), ("Two\nlines", 0), ("A\ttab", 0)]
    assert corpora.read_labelled([write_rows(rows)]) == rows
    rows = [('"', "PUNCT"), ("Hi", "INTJ"), ('"', "PUNCT")]
    assert corpora.read_tagged(write_rows(rows)) == [tuple(rows)]
    rows = [('Say "hi".', 'Dis "salut".')]
    assert corpora.read_pairs(write_rows(rows)) == rows
    with pytest.raises(SystemExit, match="line 3: expected a sentence"):
        corpora.read_labelled([write_rows([("Two\nlines", 0), ("Dull", 7)])])


def test_quotation_marks_are_text_in_a_file_without_quoting(corpora, write_file):
    path = write_file('" all image . "\t1\na " b " movie\t0\n')
    assert corpora.read_labelled([path]) == [('" all image . "', 1), ('a " b " movie', 0)]
    path = write_file('"\tPUNCT\nHi\tINTJ\n"\tPUNCT\n')
    assert corpora.read_tagged(path) == [(('"', "PUNCT"), ("Hi", "INTJ"), ('"', "PUNCT"))]


@pytest.mark.parametrize("header", ["Word\tNER", "token\tner_tags", "Word\tWortart", "0\t1"])
def test_tag_header_is_skipped(corpora, write_file, header):
    sentences = corpora.read_tagged(write_file(f"{header}\nAnn\tPER\nruns\tO\nhome\tO\n"))
    assert sentences == [(("Ann", "PER"), ("runs", "O"), ("home", "O"))]


@pytest.mark.parametrize("header", ["0\t1", "French\tEnglish", "english_sentence\thindi_sentence"])
def test_pair_header_is_skipped(corpora, write_file, header):
    assert corpora.read_pairs(write_file(f"{header}\nGo.\tVa !\n")) == [("Go.", "Va !")]


@pytest.mark.parametrize(
    "text",
    [
        "0\t1\ngood\t1\nbad\t0\n",
        "Phrase\tPolarity\ngood\t1\nbad\t0\n",
        "\ttext\tlabel\n0\tgood\t1\n1\tbad\t0\n",
    ],
)
def test_label_header_is_skipped(corpora, write_file, text):
    assert corpora.read_labelled([write_file(text)]) == [("good", 1), ("bad", 0)]


@pytest.mark.parametrize("header, pair_count", [(True, 1), (False, 2)])
def test_header_option_overrides_detection(corpora, write_file, header, pair_count):
    path = write_file("Deutsch\tPolski\nGeh.\tIdź.\n")
    assert len(corpora.read_pairs(path, corpora.FileOptions(header=header))) == pair_count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "gb18030"])
def test_byte_order_mark_is_dropped_with_an_explicit_encoding(run, write_file, encoding):
    text = "".join(f"\ufeffreview {n}\t{n % 2}\n" for n in range(20))  # 20 concatenated files
    path = write_file(text, encoding=encoding)
    _, _, out = run("sentiment", "--data", path, "--encoding", encoding)
    assert "review" in out and "\ufeff" not in out


def test_translate_learns_chinese_without_spaces(run, write_file):
    nouns = dict(
        zip(["cat", "dog", "horse", "wolf", "cow", "goat", "hen", "fish"], "猫狗马狼牛羊鸡鱼")
    )
    verbs = dict(zip(["sees", "follows", "likes", "finds", "bites"], "看跟爱找咬"))
    rows = [
        f"{subject} {verb} {noun}.\t{nouns[subject]}{verbs[verb]}{nouns[noun]}。\n"
        for subject, verb, noun in itertools.product(nouns, verbs, nouns)
    ]
    score, baseline, _ = run("translate", "--data", write_file("".join(rows * 2)))
    assert score > 0.5 > baseline


@pytest.mark.parametrize(
    "text, expected",
    [
        ("我爱tom和2只猫。", "我 爱 tom 和 2 只 猫 。"),
        ("コーヒーが好き", "コ ー ヒ ー が 好 き"),
        ("กินข้าว", "กิ น ข้ า ว"),
        ("मुझे किताब पसंद है", "मुझे किताब पसंद है"),
    ],
)
def test_tokenization_of_each_script(import_example, text, expected):
    tokenization = import_example("tokenization")
    tokens = tuple(expected.split())
    assert tokenization.tokenize(text) == tokenization.tokenize_subwords(text) == tokens
    assert tokenization.tokenize_subwords(expected) == tokens
    assert tokenization.join_subwords(tokens) == text


def test_either_polarity_file_loads_both(corpora, write_file):
    options = corpora.FileOptions(encoding="cp1252")
    positive_path, negative_path = (
        write_file("a café \n", "rt.pos", "cp1252"),
        write_file("dull \n", "rt.neg", "cp1252"),
    )
    for paths in ([positive_path], [negative_path], [positive_path, negative_path]):
        assert corpora.read_labelled(paths, options) == [("a café", 1), ("dull", 0)]


def test_conllu_keeps_only_the_words(corpora, write_file):
    rows = [("1-2", "I'm", "_"), ("1", "I", "PRON"), ("2", "'m", "AUX"), ("2.1", "am", "AUX")]
    text = "".join(f"{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for n, word, tag in rows)
    sentences = corpora.read_tagged(write_file(f"# text = I'm\n{text}\n" * 2))
    assert sentences == [(("I", "PRON"), ("'m", "AUX"))] * 2
    with pytest.raises(SystemExit, match="line 5: expected the ten columns"):
        corpora.read_tagged(write_file(f"{text}3\there\n"))


@pytest.mark.parametrize("row", ["Go.\tVa !\tCC-BY 2.0 (France) #1", "12\tGo.\t345\tVa !"])
def test_pairs_in_the_published_formats(corpora, write_file, row):
    assert corpora.read_pairs(write_file(row)) == [("Go.", "Va !")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("sentiment", "good\t1\n\nbad\t2\n", "line 3: expected a sentence"),
        ("sentiment", "good,1\n", "line 1: expected a sentence"),
        ("sentiment", "good\t1\nfine\t1\n", "both positive and negative"),
        ("sentiment", "good\t1\nbad\t0\n" * 20, "at least 10 different"),
        ("tagging", "a\tDET\ndog\n", "line 2: expected a word"),
        ("sentiment", '5" disk\t0\n"Say ""hi""."\t1\n', "line 2: .* use one convention"),
        ("tagging", "Wort\tWortart\n" + "ein\tDET\n" * 20, "line 1: .* --header or --no-header"),
        ("translate", "Deutsch\tPolski\nGeh.\tIdź.\n", "line 1: .* --header or --no-header"),
        ("tagging", "DET\ta\nDET\tan\nDET\tthe\n", "the word must come first"),
        ("tagging", "\n", "has no sentences"),
        ("translate", "Go.\tVa !\n\tSalut.\n", "line 2: expected a sentence"),
        ("translate", "1\tGo.\tVa !\n", "line 1: expected a sentence"),
    ],
)
def test_an_invalid_file_gives_a_one_line_error(run, write_file, name, text, message):
    with pytest.raises(SystemExit, match=message) as error:
        run(name, "--data", write_file(text))
    assert "\n" not in str(error.value)


def test_split_is_disjoint_and_seeded(corpora):
    training, test = corpora.split_dataset([*range(50)] * 2, seed=0)
    assert sorted(training + test) == [*range(50)] and len(test) == 5
    assert (
        test
        == corpora.split_dataset(range(50), seed=0)[1]
        != corpora.split_dataset(range(50), seed=1)[1]
    )
