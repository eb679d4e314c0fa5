"""The readers, by the names that definitions use. Each takes the data folder, then keyword arguments."""

from collections.abc import Callable

from knowprobe.data import bear, commonsense_qa, lama, starter
from knowprobe.data.facts import Dataset

READERS: dict[str, Callable[..., Dataset]] = {
    "bear": bear.read_bear,
    "commonsense_qa": commonsense_qa.read_commonsense_qa,
    "google_re": lama.read_google_re,
    "lama_sentences": lama.read_sentences,
    "misprimed": lama.read_misprimed,
    "starter": starter.read_starter,
    "trex": lama.read_trex,
}
