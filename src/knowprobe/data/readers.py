"""The readers, by the names that definitions use. Each takes the data folder, then keyword arguments."""

from collections.abc import Callable

from knowprobe.data import bear, commongen, commonsense_qa, entity_typing, fewrel, lama, relations, starter
from knowprobe.data.facts import Dataset

READERS: dict[str, Callable[..., Dataset]] = {
    "bear": bear.read_bear,
    "commongen": commongen.read_commongen,
    "commonsense_qa": commonsense_qa.read_commonsense_qa,
    "commonsense_qa_splits": commonsense_qa.read_splits,
    "fewrel": fewrel.read_fewrel,
    "fewrel_episodes": fewrel.read_fewrel_episodes,
    "figer": entity_typing.read_figer,
    "google_re": lama.read_google_re,
    "lama_sentences": lama.read_sentences,
    "misprimed": lama.read_misprimed,
    "open_entity": entity_typing.read_open_entity,
    "semeval2010": relations.read_semeval2010,
    "starter": starter.read_starter,
    "tacred": relations.read_tacred,
    "trex": lama.read_trex,
}
