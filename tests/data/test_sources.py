"""The sources that definitions name: their form, and their pins against the real data."""

import pytest
from pydantic import ValidationError

from knowprobe.catalog.lookup import definitions, resolve
from knowprobe.data.download import fetch, locate
from knowprobe.data.source import Source
from knowprobe.planning.protocol import protocols
from support.downloads import COMMIT, PINNED, content_of, refusal, sha256, zip_of


@pytest.mark.parametrize(
    ("name", "top", "moved"),
    [
        ("bear", "BEAR-725b4e3/", {}),
        ("misprimed", "LAMA_primed_negated-095ed13/data/", {}),
        (
            "misprimed",
            "LAMA_primed_negated-095ed13/data/",
            {
                "ConceptNet/high_ranked/ConceptNet.jsonl": (
                    "ConceptNet/high_ranked/ConceptNet_misprimed/ConceptNet.jsonl"
                )
            },
        ),
    ],
)
def test_the_pins_of_github_archives_fit_the_real_data(server, cache, benchmarks, name, top, moved):
    real = content_of(benchmarks / name)
    body = zip_of({moved.get(path, path): content for path, content in real.items()}, top)
    locate([server.offer(name, body)], None)
    assert content_of(cache / name) == real


@pytest.mark.parametrize(
    "name",
    [
        "lama_vocabulary",
        "commonsense_qa_train",
        "commonsense_qa_dev",
        "commonsense_qa_test",
        "simpleqa",
        *(f"{name}_{split}" for name in ("meld", "emorynlp") for split in ("train", "dev", "test")),
    ],
)
def test_the_pins_of_single_files_fit_the_real_data(benchmarks, name):
    source = Source(**PINNED[name])
    assert sha256((benchmarks / source.into).read_bytes()) == source.sha256


def test_open_entity_is_downloaded_and_read_without_a_data_folder(server, cache, benchmarks):
    definition = definitions()["open_entity.finetuned"]
    names = ("open_entity_train", "open_entity_dev", "open_entity")
    assert definition.sources == tuple(Source(**PINNED[name]) for name in names)
    sources = tuple(server.offer(it, (benchmarks / PINNED[it]["into"]).read_bytes()) for it in names)
    (protocol,) = protocols([definition.model_copy(update={"sources": sources})], {})
    assert protocol.read(None) == protocol.read(benchmarks)


def test_wn11_s_training_set_is_downloaded(server, cache, benchmarks):
    assert not any(source.by_hand for source in definitions()["wn11.finetuned"].downloads)
    triples = (benchmarks / "wn11" / "train.tsv").read_bytes()
    assert fetch(server.offer("wn11_training", triples, sha256=sha256(triples)), cache)
    assert content_of(cache) == {"wn11/train.tsv": triples}


def test_the_vocabularys_pin_is_of_its_words(server, cache, benchmarks):
    words = (benchmarks / "lama" / "common_vocab_cased.txt").read_bytes().split()
    assert "digest of its lines" in refusal(
        fetch, server.offer("lama_vocabulary", b"\n".join(words[1:])), cache
    )
    assert fetch(server.offer("lama_vocabulary", b"\r\n".join(words)), cache)


def test_every_kind_in_the_paper_suite_has_a_task_that_downloads():
    tasks = resolve("paper")
    by_hand = [it for it in tasks if any(source.by_hand for source in it.downloads)]
    assert {it.kind for it in tasks if it not in by_hand} == {it.kind for it in tasks}
    for task in (it for it in by_hand if it.family != "tacred"):
        assert "tsinghua.edu.cn" in (message := refusal(locate, task.downloads, None))
        assert "drive.google.com" in message


def test_every_source_has_its_place_in_the_real_data(benchmarks):
    sources = [Source(**fields) for fields in PINNED.values()]
    downloads = [source for source in sources if not source.by_hand]
    absent = [path for source in downloads for path in source.paths if not (benchmarks / path).exists()]
    assert sorted(it for it in absent if not it.startswith(("inferwiki/", "olmpics/"))) == [
        "commongen/commongen.test_noref.jsonl",
        *("cosmosqa/test.jsonl", "cosmosqa/train.csv", "counterfact/counterfact.json"),
        *("nq_open/NQ-open.train.jsonl", "popqa/test.tsv"),
        *("squad/dev-v1.1.json", "squad/train-v1.1.json", "sst2/test.tsv"),
        *("triviaqa/dev.parquet", "triviaqa/train.parquet"),
        *(f"webquestions/{split}.parquet" for split in ("test", "train")),
    ]
    assert len({source.file_name for source in downloads}) == len({source.url for source in downloads})
    lama = benchmarks / "lama"
    parts = [file.relative_to(lama).as_posix() for file in lama.glob("*/*")]
    assert sum(bool(Source(**PINNED["lama"]).members.fullmatch(part)) for part in parts) == 41 + 3 + 1 + 1


def test_an_address_without_a_checksum_has_to_name_a_commit():
    address = "https://raw.githubusercontent.com/a/b/{}/c.json".format
    assert Source(url=address(COMMIT), into="c.json").sha256 is None
    with pytest.raises(ValueError, match="or a commit"):
        Source(url=address("main"), into="c.json")


@pytest.mark.parametrize(
    "change", [{"into": "../lama"}, {"into": "/lama"}, {"folders": [], "files": []}, {"sha256": "1a"}]
)
def test_a_faulty_source_is_refused(change):
    with pytest.raises(ValidationError):
        Source(**PINNED["lama"] | change)
