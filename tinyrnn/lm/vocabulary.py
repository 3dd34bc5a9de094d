"""Text to ids and back, for tokens that are characters, bytes or words."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tinyrnn.arrays import Array

CHUNK_SIZE = 2**16  # characters encoded at once, so that a long text is never stored as UTF-32


class Vocabulary:
    """The tokens of a model, here characters. A token's id is its index in `tokens`.

    >>> vocabulary = Vocabulary.from_text("hello")
    >>> vocabulary.tokens, vocabulary.encode("hole").tolist()
    (('e', 'h', 'l', 'o'), [1, 3, 2, 0])
    """

    unit = "character"

    def __init__(self, tokens: Iterable[str]) -> None:
        self.tokens = tuple(tokens)
        if not self.tokens or not all(isinstance(t, str) and t for t in self.tokens):
            raise ValueError("tokens must be a non-empty list of non-empty strings")
        self.ids = {token: i for i, token in enumerate(self.tokens)}
        if len(self.ids) < len(self.tokens):
            raise ValueError("tokens must not contain a duplicate")
        self._check_tokens()

    def _check_tokens(self) -> None:
        if any(len(token) > 1 for token in self.tokens):
            raise ValueError("each token of a character vocabulary must be one character")

    @classmethod
    def from_text(cls, text: str, max_words: int | None = None) -> Vocabulary:
        """Build the vocabulary of `text`. `max_words` applies to word vocabularies only."""
        return cls(sorted(set(text)))

    def extend_with(self, text: str, max_words: int | None = None) -> Vocabulary:
        """Return a vocabulary with the same ids, followed by the new tokens of `text`."""
        return type(self)(dict.fromkeys(self.tokens + self.from_text(text, max_words).tokens))

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def start_id(self) -> int:
        """The first input when there is no prime: the id of a newline or a space, or else 0."""
        return self.ids.get("\n", self.ids.get(" ", 0))

    def count_unknown(self, text: str) -> Counter[str]:
        """Count the occurrences of each out-of-vocabulary token in `text`."""
        return Counter({c: text.count(c) for c in sorted(set(text).difference(self.ids))})

    def encode(self, text: str) -> Array:
        """Return ids [N] in the smallest sufficient dtype. Unknown characters are skipped."""
        code_points = [ord(token) for token in self.tokens]
        id_table = np.full(
            max(code_points) + 2, -1, np.int32
        )  # the last is for all higher code points
        id_table[code_points] = np.arange(len(code_points))
        ids, count = np.empty(len(text), np.min_scalar_type(len(self) - 1)), 0
        for start in range(0, len(text), CHUNK_SIZE):
            codes = np.frombuffer(text[start : start + CHUNK_SIZE].encode("utf-32-le"), "<u4")
            chunk_ids = id_table.take(codes, mode="clip")
            chunk_ids = chunk_ids[chunk_ids >= 0]
            ids[count : count + len(chunk_ids)] = chunk_ids
            count += len(chunk_ids)
        return ids[:count]

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.decode_chunks([ids]))

    def decode_chunks(self, chunks: Iterable[Iterable[int]]) -> Iterator[str]:
        """Decode one text incrementally, yielding a string for each chunk of ids."""
        for ids in chunks:
            yield "".join([self.tokens[i] for i in ids])


class ByteVocabulary(Vocabulary):
    """The 256 bytes of UTF-8, so no text is unknown. A byte's id is its value.

    >>> ByteVocabulary.from_text("").encode("né").tolist()
    [110, 195, 169]
    """

    unit = "byte"
    NAMES = tuple(chr(byte) if byte < 128 else f"<0x{byte:02X}>" for byte in range(256))

    def _check_tokens(self) -> None:
        if self.tokens != self.NAMES:
            raise ValueError("a byte vocabulary must have all 256 bytes, in order")

    @classmethod
    def from_text(cls, text: str, max_words: int | None = None) -> Vocabulary:
        return cls(cls.NAMES)

    def count_unknown(self, text: str) -> Counter[str]:
        return Counter()

    def encode(self, text: str) -> Array:
        return np.frombuffer(text.encode(), np.uint8)

    def decode_chunks(self, chunks: Iterable[Iterable[int]]) -> Iterator[str]:
        """An incomplete UTF-8 sequence is buffered, and an invalid one becomes U+FFFD."""
        return codecs.iterdecode((bytes(map(int, ids)) for ids in chunks), "utf-8", "replace")


UNKNOWN = "<unk>"
# Punctuation and symbols, by range. Python's \W would also split words at Hindi's vowel signs.
PUNCTUATION = r"!-/:-@\[-^`{-~¡«·»¿،؛؟।\u2010-\u2027\u2030-\u2bff\u3001-\u3003\u3008-\u301f"
PUNCTUATION += r"\uff01-\uff0f\uff1a-\uff1f\U0001f300-\U0001faff"
WORD = re.compile(rf"{UNKNOWN}|[^\s{PUNCTUATION}]+(?:['\u2019-][^\s{PUNCTUATION}]+)*")
TOKEN = re.compile(rf"(?P<word>{WORD.pattern})|\n|(?P<mark>\S)")


def split_words(text: str) -> Iterator[str]:
    """Yield words, newlines and punctuation. Punctuation includes adjacent spaces, as in " (".

    >>> list(split_words("It's (very) well-made."))
    ["It's", ' (', 'very', ') ', 'well-made', '. ']
    """
    for match in TOKEN.finditer(text):
        if match["mark"]:
            previous_character = text[match.start() - 1] if match.start() else "\n"
            left = " " if previous_character.isspace() and previous_character != "\n" else ""
            yield left + match[0] + ("" if WORD.match(text, match.end()) else " ")
        else:
            yield match[0]


class WordVocabulary(Vocabulary):
    """The most frequent words and punctuation marks. All others have the id of <unk>.

    >>> vocabulary = WordVocabulary.from_text("to be, or not to be", max_words=2)
    >>> vocabulary.decode(vocabulary.encode("not to be"))
    '<unk> to be'
    """

    unit = "word"

    def _check_tokens(self) -> None:
        if self.tokens[:2] != (UNKNOWN, "\n"):
            raise ValueError(f"a word vocabulary must begin with {UNKNOWN} and a newline")

    @classmethod
    def from_text(cls, text: str, max_words: int | None = None) -> Vocabulary:
        counts = Counter(token for token in split_words(text) if token not in (UNKNOWN, "\n"))
        return cls([UNKNOWN, "\n", *(token for token, _ in counts.most_common(max_words))])

    def count_unknown(self, text: str) -> Counter[str]:
        return Counter(token for token in split_words(text) if token not in self.ids)

    def encode(self, text: str) -> Array:
        ids = (self.ids.get(token, 0) for token in split_words(text))
        return np.fromiter(ids, np.min_scalar_type(len(self) - 1))

    def decode_chunks(self, chunks: Iterable[Iterable[int]]) -> Iterator[str]:
        separator, line_start = "", True  # `separator` is written if a word follows
        for ids in chunks:
            strings = []
            for token in (self.tokens[i] for i in ids):
                if WORD.fullmatch(token):
                    strings.append(separator + token)
                    separator = " "
                else:
                    strings.append(token.strip(" ") if line_start else token.rstrip(" "))
                    separator = " " if token.endswith(" ") else ""
                line_start = token == "\n"
            yield "".join(strings)


VOCABULARIES = {"char": Vocabulary, "byte": ByteVocabulary, "word": WordVocabulary}


def format_tokens(tokens: Iterable[str], max_count: int = 8) -> str:
    """Format tokens for a message, with code points, since characters can be invisible."""
    names = [f"{t!r} (U+{ord(t):04X})" if len(t) == 1 else repr(t) for t in tokens]
    return format_list(names, max_count)


def format_list(names: Sequence[str], max_count: int) -> str:
    listing = ", ".join(names[:max_count])
    return listing if len(names) <= max_count else f"{listing} and {len(names) - max_count:,} more"
