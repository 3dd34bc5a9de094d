"""Bytes, words, independent lines, directories and fine-tuning."""

import itertools
import math

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import lm
from tinyrnn.lm import training
from tinyrnn.lm.corpus import make_corpus
from tinyrnn.lm.lines import IGNORE_INDEX, frame_lines
from tinyrnn.lm.text import DEFAULT_ENCODING, load_text
from tinyrnn.lm.vocabulary import ByteVocabulary, WordVocabulary

NAMES = ["anna", "bob", "zoë", "민준", "jo ann"]
NAME_LINES = "\n".join(NAMES * 8)
ABC_LINES = "\n".join("".join(p) for n in (1, 2, 3) for p in itertools.product("abc", repeat=n))
TOKEN_TYPES = ["char", "byte", "word"]


def train(text, out=None, **options):
    small_settings = {
        "hidden": 24,
        "embedding": 8,
        "layers": 1,
        "batch_size": 8,
        "lr": 0.03,
        "steps": 3,
    }
    return lm.train(
        text=text, out=out, **small_settings | {"backend": "numpy", "progress": False} | options
    )


def serialize_arrays(path):
    return {name: array.tobytes() for name, array in tr.load(path).items()}


def sum_log_probabilities(model, text):
    return sum(log_p for _, log_p in lm.log_probabilities(model, text))


@pytest.mark.parametrize(
    "text",
    [
        "He said: \"It's (very) well-made -- isn't it?\"\n\n- Yes... $3.50, a/b; x = 1.\n",
        "“안녕하세요,” 그가 말했다. 你好。नमस्ते दुनिया 😀 <unk> 'tis\n",
    ],
)
def test_word_tokenization_round_trips(text):
    vocabulary = WordVocabulary.from_text(text)
    ids = vocabulary.encode(text)
    assert vocabulary.decode(ids) == "".join(vocabulary.decode_chunks([i] for i in ids)) == text


def test_word_is_one_token_in_any_script_and_spacing():
    vocabulary = WordVocabulary.from_text("  नमस्ते \t well-made,  yes,\n")
    assert vocabulary.tokens == ("<unk>", "\n", ", ", "नमस्ते", "well-made", "yes")


def test_rare_words_share_one_id_and_are_counted():
    model = train("a b a c a b d " * 3, tokens="word", max_words=2)
    assert model.vocabulary.tokens == ("<unk>", "\n", "a", "b")
    result = lm.evaluate(model, text="a c b zebra c")
    assert (result.tokens, result.unknown, result.unknown_tokens) == (4, 3, ["c", "zebra"])
    with pytest.raises(ValueError, match="vocabulary lacks 'zebra'"):
        lm.stream(model, "a zebra")


def test_bytes_are_streamed_as_whole_characters():
    vocabulary = ByteVocabulary.from_text("")
    assert list(vocabulary.decode_chunks([i] for i in "a한😀".encode())) == ["a", "한", "😀"]
    assert vocabulary.decode([0xFF, 97, 0xED, 0x95]) == "\ufffda\ufffd"


@pytest.mark.parametrize("tokens", TOKEN_TYPES)
def test_each_token_type_learns_and_reproduces_a_text(tokens, backend, tmp_path):
    line, path = "눈이 온다, (very) softly.\n", tmp_path / "model.npz"
    train(line * 40, path, tokens=tokens, seq_length=12, steps=100, backend=backend)
    for options in ({"temperature": 0}, {"beam": 3}):
        assert lm.sample(path, "눈이", 70, backend=backend, **options).startswith(line * 2)


@pytest.mark.parametrize("tokens", TOKEN_TYPES)
def test_line_model_generates_complete_lines(tokens, backend):
    model = train(NAME_LINES, tokens=tokens, lines=True, steps=120, backend=backend)
    lines = lm.sample(model, length=200, top_p=0.9, seed=0).split("\n")
    assert set(lines) == set(NAMES)
    assert set(lm.sample(model, "jo", 12, top_k=1, seed=0).split("\n")) == {"jo ann"}
    assert lm.sample(model, "jo", temperature=0) == "jo ann"
    assert lm.sample(model, length=1, top_p=0.9, seed=0) in NAMES
    assert sorted(lm.sample(model, beam=5).split("\n")) == sorted(NAMES)


def test_beam_search_returns_lines_by_probability():
    model = train(ABC_LINES, lines=True, steps=40, val_fraction=0)
    beam_lines = lm.sample(model, beam=60).split("\n")[:10]
    assert (
        beam_lines
        == sorted(ABC_LINES.split(), key=lambda line: -sum_log_probabilities(model, line))[:10]
    )


def test_each_line_is_scored_independently(backend):
    model = train(ABC_LINES, lines=True, backend=backend)
    lines = [*ABC_LINES.split(), "abc" * 40, *ABC_LINES.split()]
    result = lm.evaluate(model, text="\n\n".join(lines) + "  ")
    assert result.tokens == sum(len(line) + 1 for line in lines)
    expected = -sum(sum_log_probabilities(model, line) for line in lines) / result.tokens
    assert result.loss == pytest.approx(expected, abs=1e-5)


def test_epoch_trains_on_each_line_once_from_a_zero_state(monkeypatch):
    recorded_lines, learn = [], training.learn

    def learn_with_callback(run, inputs, targets):
        assert run.state is None
        decode = run.model.vocabulary.decode
        recorded_lines.extend(decode(row[row != IGNORE_INDEX]) for row in targets.numpy().T)
        return learn(run, inputs, targets)

    monkeypatch.setattr(training, "learn", learn_with_callback)
    train(ABC_LINES, lines=True, steps=10, val_fraction=0)
    lines = sorted(line + "\n" for line in ABC_LINES.split())
    assert (
        sorted(recorded_lines[:39]) == sorted(recorded_lines[39:]) == lines
        and recorded_lines[:39] != recorded_lines[39:]
    )


def test_no_copy_of_a_held_out_line_is_trained_on():
    text = frame_lines(f"{ABC_LINES}\n{ABC_LINES}")
    vocabulary = lm.Vocabulary.from_text(text)
    corpus = make_corpus(text, vocabulary, lm.Settings(lines=True, val_fraction=0.25))
    training_lines, held_out = (
        vocabulary.decode(ids).split() for ids in (corpus.training, corpus.validation)
    )
    assert len(held_out) == 18 and not set(training_lines) & set(held_out)
    assert sorted(training_lines + held_out) == sorted(text.split())


@pytest.mark.parametrize("tokens", TOKEN_TYPES)
@pytest.mark.parametrize("lines", [False, True])
def test_resume_is_bit_identical_for_each_token_type(tokens, lines, tmp_path):
    options = {"tokens": tokens, "lines": lines, "dropout": 0.2, "val_fraction": 0}
    train(ABC_LINES, tmp_path / "uninterrupted.npz", steps=12, **options)
    train(ABC_LINES, tmp_path / "resumed.npz", steps=7, **options)
    train(ABC_LINES, tmp_path / "resumed.npz", steps=12, resume=True)
    assert serialize_arrays(tmp_path / "resumed.npz") == serialize_arrays(
        tmp_path / "uninterrupted.npz"
    )


@pytest.mark.parametrize("tokens", TOKEN_TYPES)
def test_log_probabilities_agree_with_the_loss(tokens, backend):
    model = train(NAME_LINES, tokens=tokens, backend=backend)
    token_scores = lm.log_probabilities(model, NAME_LINES)
    assert [model.vocabulary.ids[t] for t, _ in token_scores] == model.vocabulary.encode(
        NAME_LINES
    ).tolist()
    loss = lm.evaluate(model, text="\n" + NAME_LINES).loss
    assert -np.mean([log_p for _, log_p in token_scores]) == pytest.approx(loss, abs=1e-5)
    assert lm.log_probabilities(model, "") == []


def test_probabilities_of_the_next_character_sum_to_one():
    model = train(ABC_LINES)
    last_log_probabilities = [
        lm.log_probabilities(model, "ab" + c)[-1][1] for c in model.vocabulary.tokens
    ]
    assert sum(map(math.exp, last_log_probabilities)) == pytest.approx(1)
    with pytest.raises(ValueError, match="vocabulary lacks 'z'"):
        lm.log_probabilities(model, "az")


def test_directory_is_read_in_order_without_hidden_or_binary_files(tmp_path):
    files = {"b": b"two\n", "a/z": b"one", "c": b"three", "d": b"", ".e": b"no", ".git/f": b"no"}
    for name, content in (files | {"g.png": b"\x89PNG", "h.o": b"a\0b"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    messages = []
    text = load_text([tmp_path, tmp_path / ".e"], None, DEFAULT_ENCODING, messages.append)
    assert text == "one\ntwo\nthree\nno"
    assert "read 3 files; skipped g.png, h.o" in messages[0] and "--encoding" in messages[0]


@pytest.mark.parametrize(("tokens", "new_tokens"), [("char", "zé"), ("byte", ""), ("word", "zé")])
@pytest.mark.parametrize("tied", [False, True])
def test_fine_tuning_keeps_the_old_ids_and_weights(tokens, new_tokens, tied, tmp_path, capsys):
    base_model = train(
        "b a c\n" * 30, tmp_path / "old.npz", tokens=tokens, embedding=24, tie_weights=tied
    )
    options = {"text": "a zé\n" * 30, "init_from": tmp_path / "old.npz", "backend": "numpy"}
    model = lm.train(out=tmp_path / "new.npz", lr=1e-9, steps=1, **options)
    count = len(base_model.vocabulary)
    assert model.vocabulary.tokens[:count] == base_model.vocabulary.tokens
    assert "".join(model.vocabulary.tokens[count:]) == new_tokens
    assert ((new_tokens[:1] and f": '{new_tokens[0]}") or "nothing new") in capsys.readouterr().err
    for name, weight in base_model.state_dict().items():
        inherited_weight = model.state_dict()[name].numpy()[: len(weight)]
        np.testing.assert_allclose(inherited_weight, weight.numpy(), atol=1e-6)
    assert lm.train(out=tmp_path / "new.npz", steps=2, resume=True, **options).history[-1].step == 2
    with pytest.raises(ValueError, match="has --hidden 24"):
        lm.train(hidden=5, **options)
