"""The statistics of a short reply against an answer and its aliases."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

Matching = Literal["squad", "triviaqa", "lenient"]
Words = tuple[str, ...]

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_PUNCTUATION_TO_SPACES = str.maketrans(dict.fromkeys(string.punctuation + "\u2018\u2019\u00b4", " "))
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
# Scripts that put no space between words or, as Hangul, none before a word's particles.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=SA}\p{Tibetan}\u30fc]"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]"


def squad_words(text: str) -> Words:
    """SQuAD's official normalisation: lower case, without ASCII punctuation and English articles."""
    return tuple(_ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def triviaqa_words(text: str) -> Words:
    """TriviaQA's official normalisation, in which punctuation parts words."""
    return squad_words(text.translate(_PUNCTUATION_TO_SPACES))


def folded_words(text: str) -> Words:
    """Words in any script, without case, width or punctuation. Accents stay, since they tell words apart.

    Where a script has no spaces, each character is a word. A number such as -3.5, or C++, is one word.
    """
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    # Case folding leaves the dot of a Turkish capital I behind.
    folded = folded.replace("i\u0307", "i").replace("\u2212", "-")
    folded = "".join(it for it in folded if unicodedata.category(it) != "Cf")
    # An answer may be nothing but a sign.
    return tuple(_word().findall(folded) or folded.split())


@cache
def _word() -> Any:
    import regex

    return regex.compile(
        rf"[{_UNSPACED}&&[\p{{L}}\p{{N}}]]\p{{M}}*"
        rf"|(?:(?<!{_LETTER})-(?=\d))?(?:{_LETTER}|(?<=\d)[.,:](?=\d))+(?:[+#]+(?!{_LETTER}))?",
        regex.V1,
    )


WORDS: dict[Matching, Callable[[str], Words]] = {
    "squad": squad_words,
    "triviaqa": triviaqa_words,
    "lenient": folded_words,
}


def statistics(
    reply: str, references: Sequence[str], matching: Matching, subject: str = ""
) -> dict[str, Any]:
    """Each the best over the references. An empty reply is no answer, and matches nothing.

    A reference does not count as contained where it is only a part of `subject`, repeated in the reply.
    """
    words_of = WORDS[matching]
    words, golds = words_of(reply), list(map(words_of, references))
    exact = bool(reply.strip()) and words in golds
    return {
        "exact_match": exact,
        "f1": max(_f1(words, gold) for gold in golds),
        "contains": exact or any(_contains(words, gold, words_of(subject)) for gold in golds),
    }


def _f1(words: Words, gold: Words) -> float:
    return 2 * (Counter(words) & Counter(gold)).total() / max(1, len(words) + len(gold))


def _contains(words: Words, gold: Words, subject: Words) -> bool:
    spare = len(subject) - len(gold)
    echoes = _places(subject, words) if spare > 0 else []
    return any(not any(0 <= place - echo <= spare for echo in echoes) for place in _places(gold, words))


def _places(part: Words, words: Words) -> list[int]:
    return [start for start in range(len(words)) if part and words[start : start + len(part)] == part]
