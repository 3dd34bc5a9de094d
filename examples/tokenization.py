"""Regular expressions that split text into tokens, in scripts with and without spaces."""

import re
import unicodedata

# Thai and Lao, Tibetan, Myanmar, Khmer, CJK from its radicals to kana, CJK ideographs with their
# extensions, and half-width katakana. Without a dictionary, each character is a token.
UNSPACED_RANGES = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u31ff"
    "\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
# Combining marks, such as the vowel signs of Hindi and Thai, which `\w` does not match.
MARKS = "".join(char for char in map(chr, range(0x10000)) if unicodedata.category(char)[0] == "M")
WORD_CHARACTER = rf"(?:[^\W{UNSPACED_RANGES}]|[{MARKS}])"
SINGLE_CHARACTER = rf"\S[{MARKS}]*"


def tokenize(text: str) -> tuple[str, ...]:
    """Split into lowercase words and punctuation. A contraction such as "don't" is one token."""
    return tuple(re.findall(rf"(?:{WORD_CHARACTER}|')+|{SINGLE_CHARACTER}", text.lower()))


def tokenize_subwords(text: str) -> tuple[str, ...]:
    """Split also after apostrophes, and Korean, which has many word forms, by syllable: 가 ·자."""
    text = re.sub(r"(?<=\w)(?=[가-힣])", " ·", text.lower().replace("’", "'"))
    return tuple(re.findall(rf"·?{WORD_CHARACTER}+'?|{SINGLE_CHARACTER}", text))


def join_subwords(tokens: tuple[str, ...]) -> str:
    """Invert `tokenize_subwords`, apart from case and spacing."""
    unspaced_pattern = f"[{UNSPACED_RANGES}！，：；？]"
    pattern = f" ·| (?=[-.,]|{unspaced_pattern})|(?<=[-']|{unspaced_pattern}) "
    return re.sub(pattern, "", " ".join(tokens))
