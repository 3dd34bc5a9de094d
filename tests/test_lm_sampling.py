import itertools
import math
import tracemalloc

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import lm
from tinyrnn.lm import evaluation, memory
from tinyrnn.lm.sampling import generate_tokens, sample_token
from tinyrnn.nn.cells import as_tuple
from tinyrnn.nn.functional import cross_entropy


def make_model(backend="numpy", **settings):
    """Random weights, scaled up so that the logits depend on the previous tokens."""
    tr.manual_seed(4)
    model = lm.LanguageModel(lm.Vocabulary("abc"), lm.Settings(hidden=6, embedding=4, **settings))
    with tr.no_grad():
        for parameter in model.parameters():
            parameter *= 3
    return model.to(backend)


def compute_reference_loss(model, text):
    """Compute the loss of the text as one sequence, in one call."""
    ids = model.vocabulary.encode(text)
    with model.inference_mode():
        return cross_entropy(model(ids[:-1, None])[0][:, 0], ids[1:]).item()


def make_random_text(length):
    return "".join(np.random.default_rng(0).choice(list("abc"), length))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1, 0, 1, [1, 4, 2, 3]),
        (0.5, 0, 1, [1, 16, 4, 9]),
        (0, 0, 1, [0, 1, 0, 0]),
        (1, 2, 1, [0, 4, 0, 3]),
        (1, 99, 1, [1, 4, 2, 3]),
        (1, 0, 0.75, [0, 4, 2, 3]),
        (1, 0, 1e-9, [0, 1, 0, 0]),
        (1, 3, 0.75, [0, 4, 0, 3]),  # top_p applies after top_k
    ],
)
def test_each_token_is_sampled_in_proportion_to_its_weight(temperature, top_k, top_p, weights):
    logits, count = np.log([1, 4, 2, 3], dtype=np.float32), 10 * sum(weights)
    samples = [
        sample_token(logits, (i + 0.5) / count, temperature, top_k, top_p) for i in range(count)
    ]
    assert samples == np.repeat(range(4), 10 * np.array(weights)).tolist()


def test_filtered_token_is_never_sampled_and_ties_are_kept():
    logits = np.array([0, 5, 5, 0], np.float32)
    for top_k, top_p in ((1, 1), (0, 0.1)):
        assert [sample_token(logits, u, 1, top_k, top_p) for u in (0, 1 - 2**-53)] == [1, 2]


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("choice", [(0.0, 0, 1.0), (1.5, 0, 1.0), (2.0, 2, 1.0), (2.0, 0, 0.7)])
def test_generate_follows_the_model(cell, choice, backend):
    model, uniforms = make_model(backend, cell=cell), np.random.default_rng(0).random(12)
    with model.inference_mode():
        first_sample, state = generate_tokens(model, 1, None, uniforms[:5], choice)
        remaining_tokens, state = generate_tokens(
            model, first_sample[-1], state, uniforms[5:], choice
        )
        logits, expected = model([[token] for token in [1, *first_sample, *remaining_tokens[:-1]]])
    assert first_sample + remaining_tokens == [
        sample_token(row[0], u, *choice) for row, u in zip(logits.numpy(), uniforms)
    ]
    for state_tensor, expected_tensor in zip(as_tuple(state), as_tuple(expected), strict=True):
        np.testing.assert_allclose(state_tensor.numpy(), expected_tensor.numpy(), atol=1e-3)


def test_stream_yields_the_prime_and_then_growing_chunks(backend):
    model = make_model(backend, dropout=0.5)
    chunks = list(lm.stream(model, "ab", 60, seed=1))
    assert chunks[0] == "ab" and [len(chunk) for chunk in chunks] == [2, 16, 32, 12]
    assert "".join(chunks) == lm.sample(model, "ab", 70, seed=1)[:62]
    assert "".join(chunks) != lm.sample(model, "ab", 60, seed=2)
    assert lm.sample(model, "ab", 0) == "ab" and len(lm.sample(model, length=9)) == 9


def test_suspended_stream_restores_grad_and_training_modes():
    model = make_model()
    chunks = lm.stream(model)
    next(chunks)
    assert model.training and model([[0]])[0].requires_grad


def test_manual_seed_applies_without_a_seed():
    first_sample, second_sample = (lm.sample(make_model(), length=40) for _ in range(2))
    assert first_sample == second_sample


@pytest.mark.parametrize(
    "options",
    [{"temperature": t} for t in (0, 1e-6, 1e-320)] + [{"top_k": 1}, {"top_p": 1e-6}, {"beam": 1}],
)
def test_greedy_options_agree_after_a_long_prime(options, backend):
    model = make_model(backend)
    ids = model.vocabulary.encode(lm.sample(model, make_random_text(515), 20, **options))
    assert model(ids[:-1, None])[0][-20:, 0].argmax(1).tolist() == ids[-20:].tolist()


@pytest.mark.parametrize("cell", ["lstm", "rnn"])
def test_wide_beam_finds_the_most_probable_text(cell, backend):
    model = make_model(backend, cell=cell)
    for prime in ("a", "cb", "bbc"):
        texts = [
            prime + "".join(remaining_tokens)
            for remaining_tokens in itertools.product("abc", repeat=4)
        ]
        assert lm.sample(model, prime, 4, beam=27) == min(
            texts, key=lambda t: compute_reference_loss(model, t)
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prime": "aж"}, r"'ж' \(U\+0436\)"),
        ({"temperature": -1}, "--temperature"),
        ({"temperature": math.nan}, "--temperature"),
        ({"length": -1}, "--length"),
        ({"top_k": -1}, "--top-k"),
        ({"top_p": 0}, "--top-p"),
        ({"top_p": 1.5}, "--top-p"),
        ({"seed": -1}, "--seed"),
        ({"beam": 2, "top_k": 2}, "--beam"),
    ],
)
def test_invalid_arguments_raise_before_any_output(options, cause):
    with pytest.raises(ValueError, match=cause):
        lm.stream(make_model(), **options)


@pytest.mark.parametrize("length", [2, 50, 51, 52, 101, 333, 2001, 3077])
def test_evaluation_in_windows_and_segments_equals_one_forward_pass(length, backend):
    model, text = make_model(backend, dropout=0.5), make_random_text(length)
    result = lm.evaluate(model, text=text)
    assert result.loss == pytest.approx(compute_reference_loss(model, text), abs=1e-5)
    assert (result.tokens, result.unknown) == (length - 1, 0)
    assert result.bits == pytest.approx(math.log2(result.perplexity))
    assert result.perplexity == pytest.approx(math.exp(result.loss))


def test_evaluation_scores_each_token_once_whatever_the_length(monkeypatch):
    model = make_model(layers=1, cell="rnn")
    with tr.no_grad():
        model.output.weight[...] = 0
        model.output.bias[...] = np.log([0.5, 0.3, 0.2])
    monkeypatch.setattr(evaluation, "MIN_SEGMENT_LENGTH", 10)
    monkeypatch.setattr(evaluation, "WARMUP_LENGTH", 3)
    for length in range(2, 80):
        ids = model.vocabulary.encode(make_random_text(length))
        expected = -np.log([0.5, 0.3, 0.2])[ids[1:]].mean()
        assert evaluation.compute_mean_loss(model, ids) == pytest.approx(expected, abs=1e-5)


def test_unknown_characters_are_reported_and_skipped():
    model = make_model()
    result = lm.evaluate(model, text="!abжcж😀ba")
    assert (result.unknown, result.unknown_tokens) == (4, ["!", "ж", "😀"])
    assert result.loss == lm.evaluate(model, text="abcba").loss
    with pytest.raises(ValueError, match="vocabulary lacks 'ж'"):
        lm.evaluate(model, text="жжa")


@pytest.mark.parametrize("lines", [False, True])
def test_oversized_beam_is_refused_before_any_output(lines):
    vocabulary = lm.Vocabulary(map(chr, range(65)))
    model = lm.LanguageModel(vocabulary, lm.Settings(lines=lines))
    with pytest.raises(ValueError, match=r"--beam 700000 needs about [\d,]+ MB.*use --beam \d+"):
        lm.stream(model, "1", length=20, beam=700_000)


@pytest.mark.parametrize(
    ("cell", "layers", "hidden", "vocabulary_size", "length"),
    [("lstm", 2, 128, 65, 4), ("gru", 1, 64, 20, 5), ("rnn", 1, 4, 600, 3), ("rnn", 1, 4, 4, 100)],
)
def test_beam_memory_estimate_bounds_the_peak(cell, layers, hidden, vocabulary_size, length):
    settings, width = lm.Settings(cell, layers, hidden, embedding=8), 1000
    model = lm.LanguageModel(lm.Vocabulary(map(chr, range(vocabulary_size))), settings)
    tracemalloc.start()
    try:
        lm.sample(model, length=length, beam=width)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    estimate = width * memory.estimate_candidate_bytes(settings, vocabulary_size, length)
    assert peak_bytes <= estimate <= 2 * peak_bytes
