"""All that a machine without network will need: data, LAMA-UHN's verdicts and the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from knowprobe.catalog.definition import Definition
from knowprobe.data import download
from knowprobe.data.cache import cache_folder
from knowprobe.errors import KnowprobeError
from knowprobe.evaluation import uhn
from knowprobe.evaluation.progress import Reporter
from knowprobe.evaluation.protocol import protocols
from knowprobe.models.checkpoint import locate


@dataclass(frozen=True)
class Supply:
    name: str
    state: Literal["ready", "partial", "unavailable", "missing"]
    remark: str


def fetch(
    definitions: Sequence[Definition], data_dir: Path | None, model: str | None, revision: str | None
) -> None:
    for source in dict.fromkeys(source for definition in definitions for source in definition.downloads):
        download.fetch(source, data_dir or cache_folder() / "data")
    for protocol in protocols([definition for definition in definitions if definition.filter == "uhn"], {}):
        uhn.without_helpful_names(protocol.read(data_dir), Reporter())
    if model:
        locate(model, revision)


def check(
    definitions: Sequence[Definition], data_dir: Path | None, model: str | None, revision: str | None
) -> Iterator[Supply]:
    """This reads every file, and never uses the network."""
    folder = data_dir or cache_folder() / "data"
    for protocol in protocols(definitions, {}):
        name = protocol.definition.name
        try:
            dataset = protocol.read(folder)
        except KnowprobeError as error:
            lacking = [
                path
                for source in protocol.definition.downloads
                if not source.by_hand
                for path in source.paths
                if not (folder / path).exists()
            ]
            yield Supply(name, "missing", f"no {', '.join(lacking)}" if lacking else str(error))
            continue
        if protocol.definition.filter == "uhn" and not uhn.has_verdicts(dataset):
            yield Supply(name, "missing", "the person-name verdicts are not cached")
        elif not dataset.facts:
            yield Supply(name, "unavailable", "its data has no usable item")
        else:
            gaps = protocol.gaps(dataset)
            yield Supply(name, "partial" if gaps else "ready", "; ".join(gaps) or f"{dataset.rows:,} rows")
    if model:
        try:
            yield Supply(model, "ready", f"fingerprint {locate(model, revision, offline=True).fingerprint}")
        except KnowprobeError as error:
            yield Supply(model, "missing", str(error))
