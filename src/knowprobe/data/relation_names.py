"""A relation's name as words, and as a sentence."""

import re
from functools import lru_cache

_PREPOSITIONS = ("as", "at", "by", "for", "from", "in", "into", "of", "on", "to", "with")


@lru_cache(maxsize=4096)
def in_words(relation: str) -> str:
    """`AtLocation`, `at_location` and `/r/AtLocation` are "at location", and `IsA` "is a". `CEO` stays."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|A$)", " ", relation.rpartition("/")[2] or relation)
    words = [it.lower() if it.istitle() and it.isalpha() else it for it in re.findall(r"[^\s_\[\]]+", name)]
    return " ".join(words)


def plain_template(relation: str) -> str:
    """`capital`, `located_in` and `worksFor` each make a sentence."""
    phrase = in_words(relation)
    words = phrase.split()
    if re.match(r"(is|was|are|can|[a-z]+(?<![sui])(?<!ie)(?<!ic)s)\b", phrase):
        return f"[X] {phrase} [Y]."
    if words and words[-1] in _PREPOSITIONS:
        verb = {"born": "was ", "died": ""}.get(words[0], "is ")
        return f"[X] {verb}{phrase} [Y]."
    return f"The {phrase} of [X] is [Y]."
