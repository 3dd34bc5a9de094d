"""Text generation: sample a token, use it as the next input, and repeat."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.engine.random import get_generator
from tinyrnn.files import FilePath
from tinyrnn.lm.beam import beam_search
from tinyrnn.lm.checkpoints import load
from tinyrnn.lm.fast_sampling import generate_on_backend
from tinyrnn.lm.lines import MAX_LINE_LENGTH
from tinyrnn.lm.memory import check_beam_memory
from tinyrnn.lm.model import LanguageModel
from tinyrnn.lm.settings import validate_float, validate_int
from tinyrnn.lm.text import normalise_text
from tinyrnn.lm.vocabulary import format_tokens
from tinyrnn.scan import FusionError

MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 16, 512  # tokens: small at first, for low latency
MIN_TEMPERATURE = 1e-5  # a lower temperature is greedy, even if two logits are nearly equal

SamplingOptions = tuple[float, int, float]  # the temperature, top-k and top-p
Random = np.random.Generator


def sample(
    model: FilePath | LanguageModel, prime: str = "", length: int = 500, **options: Any
) -> str:
    """Return the prime and `length` new tokens as one string. `options` are those of `stream`."""
    return "".join(stream(model, prime, length, **options))


def stream(
    model: FilePath | LanguageModel,
    prime: str = "",
    length: int = 500,
    *,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    beam: int = 0,
    seed: int | None = None,
    backend: str = "auto",
) -> Iterator[str]:
    """Yield the prime and then `length` new tokens, in chunks, as they are generated.

    A `temperature` below 1 favours probable tokens, and 0 is greedy. `top_k` samples from the k
    most probable only, and `top_p` from the fewest whose total probability reaches it.
    `beam` is the width of a beam search, which replaces sampling.
    Without a `seed`, random numbers come from the generator that `tr.manual_seed` sets.

    A model of lines begins each line with the prime, and finishes the line that reaches `length`.
    """
    length, beam = validate_int("length", length, minimum=0), validate_int("beam", beam, minimum=0)
    top_k = validate_int("top_k", top_k, minimum=0)
    top_p = validate_float("top_p", top_p, "above 0 and at most 1", lambda x: 0 < x <= 1)
    temperature = validate_float("temperature", temperature, "0 or more", lambda x: x >= 0)
    if beam and (temperature not in (0, 1) or top_k or top_p < 1):
        raise ValueError("--beam does not sample, so it takes no --temperature, --top-k or --top-p")
    random = (
        get_generator()
        if seed is None
        else np.random.default_rng(validate_int("seed", seed, minimum=0))
    )
    loaded_model, prime = load(model, backend), normalise_text(prime)
    vocabulary = loaded_model.vocabulary
    if unknown_counts := vocabulary.count_unknown(prime):
        raise ValueError(
            f"the model's vocabulary lacks {format_tokens(unknown_counts)}: "
            "remove that from the prime"
        )
    if loaded_model.settings.lines and "\n" in prime:
        raise ValueError("this model generates independent lines, so --prime cannot have a newline")
    options = (
        temperature if temperature >= MIN_TEMPERATURE else 0.0,
        min(top_k, len(vocabulary)),
        top_p,
    )
    if beam:
        search_length = MAX_LINE_LENGTH if loaded_model.settings.lines else length
        check_beam_memory(loaded_model.settings, len(vocabulary), search_length, beam)
    # A separate generator, so that invalid arguments raise above, before any output.
    generate_chunks = _generate_lines if loaded_model.settings.lines and length else _generate_text
    strings = generate_chunks(loaded_model, vocabulary.encode(prime), length, beam, random, options)
    return (string for string in strings if string)


def _generate_text(
    model: LanguageModel,
    prime: Array,
    length: int,
    beam: int,
    random: Random,
    options: SamplingOptions,
) -> Iterator[str]:
    def iterate_chunks() -> Iterator[list[int]]:
        yield prime.tolist()
        token, state = _read_prime(model, prime.tolist() or [model.vocabulary.start_id])
        if beam:
            yield beam_search(model, token, state, length, beam)[0]
        else:
            yield from _sample_chunks(model, token, state, length, random, options)

    return model.vocabulary.decode_chunks(iterate_chunks())


def _generate_lines(
    model: LanguageModel,
    prime: Array,
    length: int,
    beam: int,
    random: Random,
    options: SamplingOptions,
) -> Iterator[str]:
    """Yield complete lines that begin with the prime, until they total `length` new tokens."""
    end = model.vocabulary.ids["\n"]
    token, state = _read_prime(model, [end, *prime.tolist()])

    def sample_line() -> list[int]:
        chunks = _sample_chunks(model, token, state, MAX_LINE_LENGTH, random, options)
        return list(itertools.takewhile(lambda i: i != end, itertools.chain.from_iterable(chunks)))

    lines: Iterable[list[int]]
    if beam:
        lines = beam_search(model, token, state, MAX_LINE_LENGTH, beam, end)
    elif options[0] == 0:
        lines = [sample_line()]  # every greedy line would be the same
    else:
        lines = (sample_line() for _ in itertools.count())
    separator = ""
    for line in lines:
        if text := model.vocabulary.decode([*prime.tolist(), *line]):
            yield separator + text
            separator = "\n"
        length -= len(line) + 1
        if length <= 0:
            return


def _read_prime(model: LanguageModel, ids: list[int]) -> tuple[int, Any]:
    """Return the last id, and the hidden state after all the previous ones."""
    prefix, state = np.array(ids)[:-1, None], None
    with model.inference_mode():
        for start in range(0, len(prefix), MAX_CHUNK_SIZE):
            _, state = model(prefix[start : start + MAX_CHUNK_SIZE], state)
    return ids[-1], state


def _sample_chunks(
    model: LanguageModel,
    token: int,
    state: Any,
    length: int,
    random: Random,
    options: SamplingOptions,
) -> Iterator[list[int]]:
    """Yield `length` tokens after `token`, in chunks of increasing size."""
    chunk_size = MIN_CHUNK_SIZE
    while length:
        uniforms = random.random(min(chunk_size, length))
        with model.inference_mode():
            tokens, state = generate_tokens(model, token, state, uniforms, options)
        yield tokens
        token, length, chunk_size = (
            tokens[-1],
            length - len(tokens),
            min(2 * chunk_size, MAX_CHUNK_SIZE),
        )


def generate_tokens(
    model: LanguageModel, token: int, state: Any, uniforms: Array, options: SamplingOptions
) -> tuple[list[int], Any]:
    """Input `token`, sample the next, input that, and so on: one token for each of `uniforms`.

    Returns the sampled tokens, and the hidden state before the last of them is input.
    """
    with contextlib.suppress(FusionError):
        return generate_on_backend(model, token, state, uniforms, options)
    tokens = []
    for u in uniforms:
        logits, state = model([[token]], state)
        token = sample_token(logits.numpy()[0, 0], u, *options)
        tokens.append(token)
    return tokens, state


def sample_token(logits: Array, u: float, temperature: float, top_k: int, top_p: float) -> int:
    """Return the token that `u` in [0, 1) selects from `logits` [V]. Ties are all kept."""
    if not np.isfinite(logits.max()):
        raise FloatingPointError("the logits are not finite: this model's weights have diverged")
    if temperature == 0:
        return int(logits.argmax())
    w = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    if 0 < top_k < len(w):
        w[w < np.sort(w)[-top_k]] = 0
    if top_p < 1:
        descending = np.sort(w)[::-1]
        cumulative_probabilities = descending.cumsum()
        w[
            w
            < descending[
                np.searchsorted(cumulative_probabilities, top_p * cumulative_probabilities[-1])
            ]
        ] = 0
    # Inverse transform sampling: find where the cumulative weight exceeds the fraction u.
    cumulative = w.cumsum()
    return int(np.searchsorted(cumulative, u * cumulative[-1], side="right"))
