"""Downloads from a loopback server: checksums, failures, unsafe archives and a user's own folder."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from knowprobe.data import download
from knowprobe.data.download import fetch, locate, present
from knowprobe.data.source import Source
from knowprobe.errors import KnowprobeError
from support.downloads import COMMIT, content_of, refusal, sha256, tar_of, zip_of

LAMA = {
    "TREx/P19.jsonl": b"born\n",
    "TREx/P36.jsonl": b"capital\n",
    "Google_RE/date_of_birth_test.jsonl": b"date\n",
    "ConceptNet/test.jsonl": b"concept\n",
    "Squad/test.jsonl": b"question\n",
    "relations.jsonl": b"templates\n",
}
UNPACKED = {f"lama/{name}": content for name, content in LAMA.items()}
BEAR = {"BEAR/P36.jsonl": b"small\n", "BEAR-big/P36.jsonl": b"big\n"}


@pytest.fixture
def lama(server):
    body = tar_of(LAMA)
    return server.offer("lama", body, sha256=sha256(body))


def offer_bear(server, body):
    listing = "".join(f"{sha256(BEAR[name])}  {name}\n" for name in sorted(BEAR))
    return server.offer("bear", body, sha256=sha256(listing.encode()))


def write(folder, members):
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def start_fetch(source, folder, prelude=""):
    script = (
        "import os, sys, shutil, pathlib\n"
        "from knowprobe.data.download import Source, fetch\n"
        f"{prelude}\n"
        "print(fetch(Source.model_validate_json(sys.argv[1]), pathlib.Path(sys.argv[2])))"
    )
    command = [sys.executable, "-c", script, source.model_dump_json(), folder]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_sources_that_share_a_folder_are_downloaded_once(server, cache, lama, capsys):
    words = server.offer("lama_vocabulary", b"Rome\n", sha256=sha256(b"Rome\n"))
    assert locate([words], None) == cache
    assert present(words, cache)
    assert not present(lama, cache)
    for _ in range(2):
        locate([lama, words], None)
    assert content_of(cache) == UNPACKED | {"lama/common_vocab_cased.txt": b"Rome\n"}
    assert server.requests == {"/negated_data.tar.gz": 1, "/common_vocab_cased.txt": 1}
    printed = capsys.readouterr()
    assert lama.url in printed.err
    assert not printed.out


def test_a_file_on_the_hub(server, cache, monkeypatch):
    """The Hub's library reads its address when it is imported, so it runs in a process of its own."""
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(cache.parent / "hub"))
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    server.files[f"/datasets/a/b/resolve/{COMMIT}/c/d.parquet"] = b"rows"
    source = Source(url=f"hf://datasets/a/b@{COMMIT}/c/d.parquet", into="e/f.parquet")
    with start_fetch(source, cache) as process:
        assert process.communicate()[0] == "True\n"
    assert content_of(cache) == {"e/f.parquet": b"rows"}


def test_a_refusal_of_the_hub_is_named(monkeypatch, cache):
    def refuse(*_, **__):
        raise ValueError("No such revision.")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(KnowprobeError, match=r"Could not download .*: No such revision\. Download it"):
        fetch(Source(url="hf://datasets/a/b/d.parquet", into="e/g.parquet"), cache)


def test_a_silent_server_is_given_up(server, cache, lama, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    server.shutdown()  # Its socket still takes connections.
    assert "timed out" in refusal(fetch, lama, cache)
    assert content_of(cache) == {}


def test_a_members_pin_ignores_line_ends_and_unused_files(server, cache):
    members = {name: content.replace(b"\n", b"\r\n") for name, content in BEAR.items()}
    locate([offer_bear(server, zip_of(members | {"BEAR/notes.txt": b"new"}))], None)
    assert content_of(cache / "bear") == members


@pytest.mark.parametrize(
    "body",
    [
        zip_of(BEAR | {"BEAR/P36.jsonl": b"changed\n"}),
        zip_of(BEAR | {"BEAR/P37.jsonl": b"added\n"}),
        zip_of({"BEAR/P36.jsonl": b"big\n", "BEAR-big/P36.jsonl": b"small\n"}),
        zip_of({}),
        zip_of(BEAR)[:-30],
        zip_of(BEAR).replace(b"small", b"smell"),
        b"<html>Log in to use this network</html>",
    ],
    ids=["changed", "added", "swapped", "empty", "cut", "damaged", "page"],
)
def test_a_zip_with_other_members_is_refused(server, cache, body):
    source = offer_bear(server, body)
    assert f"A wrong file came from {source.url}" in refusal(locate, [source], None)
    assert content_of(cache) == {}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cut", "Could not download"), ("wrong", "SHA-256"), ("gone", "404"), ("offline", "refused")],
)
def test_a_failed_download_leaves_nothing_and_can_be_done_by_hand(server, cache, lama, fault, cause):
    right = server.files["/negated_data.tar.gz"]
    if fault == "cut":
        server.cut = len(right) // 2
    elif fault == "offline":
        server.stop()
    else:
        server.files = {"/negated_data.tar.gz": tar_of(LAMA | {"TREx/P19.jsonl": b""})}
        if fault == "gone":
            server.files.clear()
    message = refusal(locate, [lama], None)
    by_hand = "downloads/negated_data.tar.gz"
    assert all(part in message for part in (cause, lama.url, str(cache / by_hand)))
    assert content_of(cache) == {}

    write(cache, {by_hand: right[:-1]})
    assert f"{cache / by_hand} is not the file" in refusal(locate, [lama], None)
    assert content_of(cache) == {by_hand: right[:-1]}

    write(cache, {by_hand: right})
    locate([lama], None)
    assert content_of(cache) == UNPACKED | {by_hand: right}


def test_a_full_disk_leaves_nothing(cache, lama, monkeypatch):
    def fill(content, copy):
        copy.write(content.read(2))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", fill)
        assert os.strerror(errno.ENOSPC) in refusal(locate, [lama], None)
    assert content_of(cache) == {}
    assert fetch(lama, cache)


@pytest.mark.parametrize(
    ("prelude", "left"),
    [
        ("shutil.copyfileobj = lambda *_: os._exit(9)", []),
        ("pathlib.Path.rename = lambda *paths: (os.rename(*paths), os._exit(9))", ["TREx"]),
    ],
    ids=["unpacking", "renaming"],
)
def test_a_killed_download_is_made_good(cache, lama, prelude, left):
    with start_fetch(lama, cache, prelude) as process:
        assert process.wait() == 9
    assert content_of(cache / "lama") == {name: LAMA[name] for name in LAMA if name.split("/")[0] in left}
    assert not present(lama, cache)
    locate([lama], None)
    assert content_of(cache) == UNPACKED


def test_processes_that_start_together_download_once(server, cache, lama):
    processes = [start_fetch(lama, cache) for _ in range(3)]
    assert sorted(process.communicate()[0].strip() for process in processes) == ["False", "False", "True"]
    assert server.requests.total() == 1
    assert content_of(cache) == UNPACKED


@pytest.mark.parametrize("name", ["../../../../outside", "TREx/../../../../../outside", "{tmp}/outside"])
@pytest.mark.parametrize("kind", ["lama", "bear"])
def test_no_member_is_written_outside_the_folder(server, cache, tmp_path, kind, name):
    members = {name.format(tmp=tmp_path): b"x"}
    body = tar_of(members) if kind == "lama" else zip_of(members, top="")
    source = server.offer(kind, body, sha256=sha256(body), members="(.*outside)")
    assert "unsafe name" in refusal(fetch, source, cache)
    assert content_of(tmp_path) == {}


def test_links_are_not_unpacked(server, cache, tmp_path):
    body = tar_of({"TREx": str(tmp_path), "Squad/link.jsonl": str(tmp_path / "outside"), **LAMA})
    fetch(server.offer("lama", body, sha256=sha256(body)), cache)
    assert not any(path.is_symlink() for path in cache.rglob("*"))
    assert content_of(cache) == UNPACKED


def test_an_archive_past_the_limit_is_refused(server, cache, monkeypatch):
    monkeypatch.setattr(download, "MAX_UNPACKED_BYTES", 9)
    assert "more than 9 bytes" in refusal(fetch, offer_bear(server, zip_of(BEAR)), cache)


def test_an_archive_that_lacks_a_folder_is_refused(server, cache):
    body = tar_of({"TREx/P19.jsonl": b"born\n"})
    assert "lama/Google_RE" in refusal(fetch, server.offer("lama", body, sha256=sha256(body)), cache)
    assert content_of(cache) == {}


def test_an_own_folder_is_read_as_it_is(server, lama, tmp_path):
    write(tmp_path, {"lama/TREx/P19.jsonl": b"mine"})
    before = sorted(tmp_path.rglob("*"))
    assert locate([lama], tmp_path) == tmp_path
    assert sorted(tmp_path.rglob("*")) == before
    assert not server.requests


def test_all_that_an_own_folder_lacks_is_named_at_once(server, lama, tmp_path):
    words = server.offer("lama_vocabulary", b"")
    (tmp_path / "lama" / "TREx").mkdir(parents=True)
    message = refusal(locate, [lama, words], tmp_path)
    for part in (lama.url, words.url, tmp_path / "lama/TREx", tmp_path / words.into):
        assert str(part) in message
    assert not server.requests


def test_fetch_adds_to_an_own_folder_and_changes_nothing(lama, tmp_path):
    mine = {"lama/TREx/P19.jsonl": b"mine", "lama/relations.jsonl": b"mine"}
    write(tmp_path, mine)
    (tmp_path / "lama" / "Squad").mkdir()
    assert fetch(lama, tmp_path)
    assert not fetch(lama, tmp_path)
    assert content_of(tmp_path) == {name: UNPACKED[name] for name in UNPACKED if "TREx" not in name} | mine


def test_a_file_in_place_of_the_folder_is_refused(lama, tmp_path):
    write(tmp_path, {"data": b"mine"})
    assert f"in {tmp_path / 'data'}" in refusal(fetch, lama, tmp_path / "data")
    assert content_of(tmp_path) == {"data": b"mine"}
