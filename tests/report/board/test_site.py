"""The site's files."""

import csv
import json
import re
import shutil
import subprocess
import sys
from html import unescape
from html.parser import HTMLParser
from urllib.parse import urlsplit

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.catalog.lookup import definitions
from knowprobe.cli.reports import leaderboard
from knowprobe.report.board.entries import numbered, slug
from knowprobe.report.board.pages import markdown
from knowprobe.results.wording import parameters
from support.made_up import rows_of, write_run

MARKUP = "<script>alert(1)</script>\"'><img src=x>"


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += f" {data} "


def model_page(site, name="a"):
    """The page of the model with this label."""
    models = json.loads((site / "leaderboard.json").read_text())["models"]
    return site / next(it["page"] for it in models if it["model"] == name)


def everything(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "runs" / "a", {"t.x": rows_of([True, False, None], "abb")})


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


def test_every_link_is_relative_and_leads_somewhere(tmp_path, run, site):
    write_run(tmp_path / "runs" / "b", {"t.x": rows_of([None] * 3), "Ü.x": rows_of([True])}, name="../b c#?")
    write_run(tmp_path / "runs" / "c", {"t.x": rows_of([True] * 3, "abb")}, parameters=0, peak_memory=None)
    assert knowprobe.leaderboard(tmp_path / "runs", site) == site / "index.html"
    pages = {file: Page(file) for file in site.rglob("*.html")}
    assert len(pages) == 2 + 2 + 3
    for file, page in pages.items():
        assert not re.search(r"\b(nan|inf|Undefined)\b", file.read_text(), re.IGNORECASE)
        for address in (attrs[key] for _, attrs in page.tags for key in ("href", "src") if key in attrs):
            parts = urlsplit(address)
            target = (file.parent / parts.path).resolve() if parts.path else file
            assert not parts.netloc and not address.startswith("/") and target.is_file()
            assert not parts.fragment or parts.fragment in [
                attrs.get("id") for _, attrs in pages[target].tags
            ]


def test_coverage_and_its_reason_stand_wherever_the_score_does(run, site):
    knowprobe.leaderboard(run, site)
    for name in (
        "index.html",
        "tasks/t.x.html",
        model_page(site),
        f"data/models/{model_page(site).stem}.js",
        "leaderboard.csv",
        "groups.csv",
    ):
        text = (site / name).read_text()
        assert "2 of 3" in text and "1 not scored: the answer is not one token of the model" in text


def test_users_text_stays_text(tmp_path, site):
    rows = rows_of([True, False], [MARKUP, "=1+1"], prompt=[MARKUP + "[MASK]"] * 2, prediction=[MARKUP] * 2)
    fields = {"group_labels": {MARKUP: MARKUP}, "device": MARKUP, "options": {"template": MARKUP}}
    for number, name in enumerate((MARKUP, "=1+1", 'a | b, "c"')):
        write_run(tmp_path / "runs" / str(number), {"t.x": rows}, name=name, **fields)
    config = tmp_path / "board.toml"
    config.write_text(f"title = {json.dumps(MARKUP)}\ndescription = {json.dumps(MARKUP)}")
    knowprobe.leaderboard(tmp_path / "runs", site, config)
    for file in site.rglob("*.html"):
        page = Page(file)
        assert MARKUP in page.text
        assert all("static/" in attrs.get("src", "") for tag, attrs in page.tags if tag in ("script", "img"))
    with (site / "groups.csv").open(newline="") as stream:
        lines = list(csv.DictReader(stream))
    assert {line["model"] for line in lines} == {MARKUP, "'=1+1", 'a | b, "c"'}
    assert {line["group"] for line in lines} == {MARKUP, "'=1+1"}


def test_markdown_loads_nothing_and_runs_nothing():
    html = markdown("# Title\n## Part\n![x](http://a.example/x.png) [y](javascript:alert(1)) <b>z</b>")
    assert "<img" not in html and "<b>" not in html and 'href="javascript' not in html
    assert html.startswith("<h3>Part</h3>")


def test_prompts_that_may_not_be_republished_stay_off_the_site_unless_asked_for(tmp_path, site):
    rows = rows_of([True, False], prompt=["Secret one [MASK]", "Secret two [MASK]"], gold=["Secret"] * 2)
    run = write_run(tmp_path / "a", {"custom.mine": rows}, republish=False)
    knowprobe.leaderboard(run, site)
    assert not any(b"Secret" in content for content in everything(site).values())
    knowprobe.leaderboard(run, site, show_prompts="custom.mine")
    assert "Secret two" in (model_page(site)).read_text()


def test_a_run_cannot_publish_prompts_that_the_definition_forbids(tmp_path, site, monkeypatch):
    forbidden = definitions()["lama.trex"].model_copy(update={"republish": False})
    monkeypatch.setitem(definitions(), "lama.trex", forbidden)
    knowprobe.leaderboard(write_run(tmp_path / "a", {"lama.trex": rows_of([True])}, republish=True), site)
    assert not any(b"Subject 0" in content for content in everything(site).values())


def test_every_task_of_the_catalogue_gets_a_page_with_its_card(tmp_path, site):
    knowprobe.leaderboard(write_run(tmp_path / "a", dict.fromkeys(definitions(), rows_of([True]))), site)
    for name, definition in definitions().items():
        page = site / "tasks" / f"{name}.html"
        assert markdown(definition.card) in page.read_text(encoding="utf-8")
        assert definition.licence in Page(page).text


def test_a_family_in_the_suite_stands_for_its_default_variants(tmp_path, site):
    run = write_run(tmp_path / "a", dict.fromkeys(("lama.trex", "lama.typed"), rows_of([True])))
    (tmp_path / "board.toml").write_text('suite = ["lama"]')
    knowprobe.leaderboard(run, site, tmp_path / "board.toml")
    assert [page.name for page in (site / "tasks").iterdir()] == ["lama.trex.html"]


def test_a_models_page_has_its_weakest_relations_and_samples_also_from_a_clone(tmp_path, site):
    groups = ["known"] * 30 + ["hard"] * 30 + ["tiny"] + ["skipped"] * 9
    rows = rows_of([True] * 33 + [False] * 28 + [None] * 9, groups)
    run = write_run(tmp_path / "a", {"t.x": rows})
    knowprobe.leaderboard(run, site)
    with_text = model_page(site).read_text()
    shutil.rmtree(run.path / "text")
    knowprobe.leaderboard(run.path, site)
    assert model_page(site).read_text() == with_text
    weakest, misses, hits = re.split(" Weakest relations | Misses | Hits ", Page(model_page(site)).text)[1:]
    # One miss says less of a relation than 27 of 30 do.
    assert re.findall("known|hard|tiny", weakest) == ["hard", "tiny", "known"]
    assert [33 <= int(it) <= 60 for it in re.findall(r"Subject (\d+)", misses)] == [True] * 4
    assert [int(it) < 33 for it in re.findall(r"Subject (\d+)", hits)] == [True] * 4


def test_a_command_marks_the_paths_that_the_reader_has_to_fill_in(tmp_path, site):
    hub = {"revision": "abc", "flags": ["--knowledge", "my graph.csv", "--inject", "text"]}
    for name, fields in (("local", {}), ("org/hub", hub)):
        record = write_run(tmp_path / "runs" / name, {"t.x": rows_of([True])}, name=name).path / "run.json"
        content = json.loads(record.read_text())
        record.write_text(json.dumps(content | {"model": content["model"] | fields}))
    knowprobe.leaderboard(tmp_path / "runs", site)
    local, injected = (unescape(model_page(site, it).read_text()) for it in ("local", "org/hub"))
    assert "knowprobe run --model <mark>/path/to/local</mark> --tasks t.x" in local
    assert "--model org/hub --knowledge <mark>'/path/to/my graph.csv'</mark> --inject text" in injected


def test_a_users_own_task_has_a_description(tmp_path, site):
    origins = {
        "custom.sheet": {"option": "--facts", "file": "sheet.csv"},
        "custom.quiz": {"option": "--tasks", "file": "q.yaml", "title": "Pub quiz", "summary": "Our trivia"},
        "custom.third": None,
    }
    for task, origin in origins.items():
        run = write_run(
            tmp_path / "a", {task: rows_of([True] * 4, list("aabb"))}, origin=origin, kind="facts"
        )
    (tmp_path / "board.toml").write_text('[tasks."custom.third"]\ntitle = "Drugs"\ndescription = "Doses."')
    text = Page(knowprobe.leaderboard(run, site, tmp_path / "board.toml")).text
    for words in (
        "4 items from sheet.csv, in 2 relations. The model",
        "Pub quiz",
        "Our trivia.",
        "Drugs",
        "Doses.",
    ):
        assert words in text


def test_a_run_from_before_run_json_had_examples_takes_them_from_its_text(run, site):
    content = json.loads((run.path / "run.json").read_text())
    del content["tasks"]["t.x"]["examples"]
    (run.path / "run.json").write_text(json.dumps(content))
    knowprobe.leaderboard(run.path, site)
    assert "Subject 1" in model_page(site).read_text()
    (run.path / "text" / "t.x.parquet").unlink()
    knowprobe.leaderboard(run.path, site)
    assert "came without prompts" in model_page(site).read_text()


def test_a_build_replaces_only_what_an_earlier_build_wrote(tmp_path, run, site):
    other = write_run(tmp_path / "runs" / "b", {"t.x": rows_of([True] * 3, "abb")})
    (site / "models").mkdir(parents=True)
    own = {"CNAME": b"mine", "models/mine.html": b"mine"}
    for name, content in own.items():
        (site / name).write_bytes(content)
    knowprobe.leaderboard([run, other], site)
    gone = model_page(site, "b")
    knowprobe.leaderboard([run, run.path], site)
    knowprobe.leaderboard(run, tmp_path / "fresh")
    assert everything(site) == everything(tmp_path / "fresh") | own

    gone.write_text("mine")
    before = everything(site)
    with pytest.raises(KnowprobeError, match=r"\.html was not written by an earlier build"):
        knowprobe.leaderboard([run, other], site)
    assert everything(site) == before


def test_the_list_of_written_files_cannot_reach_outside_the_site(tmp_path, run, site):
    knowprobe.leaderboard(run, site)
    (tmp_path / "keep.txt").write_text("mine")
    with (site / ".knowprobe-site").open("a") as manifest:
        manifest.write("../keep.txt\n")
    with pytest.raises(KnowprobeError, match="outside"):
        knowprobe.leaderboard(run, site)
    assert (tmp_path / "keep.txt").read_text() == "mine"


def test_an_output_that_is_a_file_is_refused(run, site):
    site.write_text("mine")
    with pytest.raises(KnowprobeError, match="Cannot write"):
        knowprobe.leaderboard(run, site)


def test_the_command_prints_the_front_pages_path(run, site):
    app = typer.Typer()
    app.command()(leaderboard)
    result = CliRunner().invoke(app, [str(run.path), "-o", str(site)])
    assert (result.exit_code, result.stdout) == (0, f"{site / 'index.html'}\n")


def test_building_imports_no_heavy_library(run, site):
    code = (
        "import sys, knowprobe; knowprobe.leaderboard(*sys.argv[1:]);"
        "assert not {'torch', 'transformers', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, run.path, site], check=True)


@given(st.lists(st.sampled_from(["a", "A", "a-2", "a/2", "..", "模型"]) | st.text(), max_size=8))
def test_slugs_are_distinct_and_safe(names):
    found = numbered(map(slug, names))
    assert len(set(found)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,90}", it) for it in found)


def test_sizes_have_three_digits():
    assert [parameters(n) for n in (950, 108_340_804, 999_800_000, 7_241_732_096)] == [
        "950",
        "108M",
        "1B",
        "7.24B",
    ]
