"""The site in headless Chromium, opened from disk and served under a sub-path."""

import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from made_up import rows_of, write_run
from playwright.sync_api import expect, sync_playwright

import knowprobe
from knowprobe.metrics.metric import Metric
from knowprobe.metrics.paired import Pair, difference
from knowprobe.metrics.sample import Sample
from knowprobe.results.wording import number

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
BY_RELATION = Metric(("correct",), average="groups")
MARKUP = "<img src=x>"
# Each model's size, and its skill in the families `facts` and `quiz`.
MODELS = {
    "lab/large": (7e9, 1.2, 0.4),
    "lab/medium": (4e8, 0.0, 1.0),
    "other/small": (1e8, -0.9, -0.6),
    MARKUP: (3e7, -0.95, -0.6),
}
PAGES = [
    "index.html",
    "tasks/facts.all.html",
    "tasks/lama.squad.html",
    "models/lab-medium.html",
    "compare.html",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    random = np.random.default_rng(0)
    groups = [f"P{n % 10}" for n in range(600)]
    ease = random.normal(size=600) + np.linspace(-4, 4, 10)[np.arange(600) % 10]
    for place, (name, (size, facts, quiz)) in enumerate(MODELS.items()):
        write = partial(write_run, folder / "runs" / str(place), name=name, parameters=int(size))
        known = [
            None if place == 1 and n < 30 else hit
            for n, hit in enumerate(ease + facts > random.normal(size=600))
        ]
        rows = rows_of(known, groups)
        write({"facts.all": rows, "facts.hard": rows.slice(0, 400)}, metrics={"p@1": BY_RELATION})
        write({"quiz.x": rows_of(list(random.normal(size=300) < quiz), items=range(1000, 1300))})
        lower = {"overlap": Metric(("correct",), better="lower")}
        write({"negation.x": rows_of(list(random.random(200) < 0.8 - 0.2 * place))}, metrics=lower)
    write_run(
        folder / "runs" / "half", {"facts.all": rows_of([True] * 600, groups)}, metrics={"p@1": BY_RELATION}
    )
    write_run(folder / "runs" / "short", {"quiz.x": rows_of([True] * 5)}, partial=("5 of the items",))
    write_run(folder / "runs" / "tuned", {"lama.squad": rows_of([True, False])}, setting="fine-tuned")
    record = folder / "runs" / "0" / "run.json"
    record.write_text(record.read_text().replace('"masked"', '"causal"'))
    (folder / "board.toml").write_text(
        f'description = "See [the paper](paper.pdf)."\nverified = ["{knowprobe.load(record).digest()}"]\n'
        '[links]\nPaper = "https://example.org/paper"\nCode = "https://example.org/code"'
    )
    knowprobe.leaderboard(folder / "runs", folder / "some" / "path", folder / "board.toml")
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/some/path/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, folder):
    """Opens a page. Afterwards, no page may have logged an error or asked for anything outside the site."""
    contexts, faults, on_disk = [], [], f"{folder.as_uri()}/some/path/"

    def visit(name, site=on_disk, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(site) or faults.append(request.url))
        page.goto(site + name)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def rows(page):
    return page.locator("#zero-shot tbody tr:visible")


def names(page):
    return rows(page).evaluate_all("rows => rows.map(row => row.dataset.name)")


def standings(page):
    return list(
        zip(
            names(page),
            *(rows(page).locator(f"td.{c}").all_inner_texts() for c in ("rank", "overall")),
            strict=True,
        )
    )


def query(page):
    return {key: value for key, (value,) in parse_qs(urlsplit(page.url).query).items()}


def test_the_table_needs_no_script(visit):
    page = visit("index.html", java_script_enabled=False)
    assert standings(page) == standings(visit("index.html"))
    assert names(page)[:2] == ["lab/medium", "lab/large"]
    expect(page.locator("#filters")).to_be_hidden()
    rows(page).first.get_by_role("button", name="notes").click()
    expect(page.locator(":popover-open")).to_contain_text(
        "570 of 600 scored; 30 not scored: the answer is not"
    )


def test_sorting_goes_best_first_then_back_and_keeps_the_unranked_last(visit):
    page = visit("index.html")
    button = page.get_by_role("button", name="Sort by facts.all")
    button.click()
    best_first = names(page)
    assert best_first[:3] == ["half", "lab/large", "lab/medium"] and best_first[-1] == "short"
    button.press("Enter")
    assert names(page) == [*best_first[-2::-1], "short"]
    assert query(page) == {"sort": "-facts.all"}
    expect(page.locator("#zero-shot [aria-sort=ascending]")).to_have_attribute("data-sort", "facts.all")
    page.get_by_role("button", name="Sort by negation.x").click()
    assert names(page)[:4] == list(MODELS)[::-1]
    page.locator("#zero-shot").get_by_role("button", name="Size").click()
    assert names(page)[:2] == [MARKUP, "other/small"]
    page.locator("#zero-shot").get_by_role("button", name="Model").click()
    assert names(page)[1:] == ["half", "lab/large", "lab/medium", "other/small", "short"]


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("family", "causal", {"lab/large"}),
        ("size", "150000000", {"other/small", MARKUP, "half", "short"}),
        ("show", "ranked", set(MODELS)),
        ("show", "verified", {"lab/large"}),
    ],
)
def test_filters(visit, field, value, expected):
    page = visit("index.html")
    page.select_option(f"[name={field}]", value)
    assert set(names(page)) == expected
    assert query(page) == {field: value}


def test_the_address_keeps_the_view_and_reset_clears_it(visit):
    page = visit("index.html")
    plain = standings(page)
    page.get_by_label("Search").fill("LAB/")
    page.get_by_label("quiz.x", exact=True).uncheck()
    expect(page.locator(".own-choice")).to_be_visible()
    page.locator("#zero-shot").get_by_role("button", name="Size").click()
    assert query(page) == {"q": "LAB/", "sort": "size", "tasks": "facts.all,facts.hard"}
    expect(page.locator("#zero-shot .count")).to_have_text("2 of 6 models match")
    again = visit("index.html?" + urlsplit(page.url).query)
    expect(again.locator(".own-choice")).to_be_visible()
    assert standings(again) == standings(page)
    assert [row[:2] for row in standings(again)] == [("lab/medium", "2"), ("lab/large", "1")]
    again.get_by_role("button", name="Reset").click()
    expect(again.locator(".own-choice")).to_be_hidden()
    assert (standings(again), query(again)) == (plain, {})


def test_an_address_from_another_board_shows_the_plain_view(visit):
    page = visit("index.html?sort=-gone&tasks=gone&family=gone&size=x&show=name")
    assert standings(page) == standings(visit("index.html"))


@pytest.mark.parametrize("tasks", [["facts.all"], ["facts.all", "facts.hard"], ["facts.hard", "quiz.x"]])
def test_a_choice_of_tasks_gives_what_a_board_of_those_tasks_has(visit, folder, tmp_path, tasks):
    (tmp_path / "board.toml").write_text(f"suite = {json.dumps(tasks)}")
    knowprobe.leaderboard(folder / "runs", tmp_path, tmp_path / "board.toml")
    built = visit("index.html?show=ranked", site=f"{tmp_path.as_uri()}/")
    page = visit(f"index.html?show=ranked&tasks={','.join(tasks)}")
    expect(page.locator(".own-choice")).to_be_visible()
    assert standings(page) == standings(built)
    baselines = "#zero-shot [data-baseline] .overall"
    assert page.locator(baselines).all_inner_texts() == built.locator(baselines).all_inner_texts()


def test_the_last_task_cannot_be_taken_out(visit):
    box = visit("index.html?tasks=quiz.x").get_by_label("quiz.x", exact=True)
    box.click()
    expect(box).to_be_checked()


def test_two_models_side_by_side(visit, folder):
    page = visit("models/lab-medium.html")
    page.get_by_role("link", name="Compare with another model").click()
    page.select_option("[name=b]", label=MARKUP)
    expect(page.locator("#summary")).to_contain_text(
        f"Of 4 comparable tasks, lab/medium is better in 3 and {MARKUP} in 1."
    )
    assert query(page) == {"a": "lab-medium", "b": "img-src-x"}
    samples = [Sample.of(knowprobe.load(folder / "runs" / n).rows("facts.all"), BY_RELATION) for n in "13"]
    slow = difference(Pair.of(*samples, BY_RELATION))
    change, low, high = (number(value, signed=True) for value in (slow.change, slow.low, slow.high))
    cells = page.locator("[data-task='facts.all'] td")
    assert cells.all_inner_texts()[2:4] == [f"{change}\n{low} to {high}", "A is better"]
    expect(page.locator(".relations details[open] tbody tr")).to_have_count(10)
    page.get_by_role("button", name="Swap").click()
    expect(cells.nth(3)).to_have_text("B is better")
    page.select_option("[name=a]", "short")
    expect(page.locator("#summary")).to_have_text("These two runs are ranked in no task together.")
    expect(page.locator("[data-task='quiz.x']")).to_contain_text("partial: 5 of the items")


def test_the_site_works_under_a_sub_path_and_remembers_the_theme(visit, served):
    page = visit("?tasks=quiz.x", site=served)
    expect(page.locator(".own-choice")).to_be_visible()
    page.get_by_role("button", name="Dark theme").click()
    page.get_by_role("link", name="medium").click()
    page.get_by_role("link", name="Compare", exact=True).click()
    expect(page.locator("#summary")).to_contain_text("comparable tasks")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_scripts_round_as_the_pages_do(visit):
    values = [n / 1600 for n in range(-40, 1600, 3)]
    found = visit("index.html").evaluate("all => all.map(value => knowprobe.number(value, true, 2))", values)
    assert found == [number(value) for value in values]


@pytest.mark.parametrize(("width", "scheme"), [(1300, "light"), (360, "dark")])
@pytest.mark.parametrize("name", PAGES)
def test_pages_fit_the_screen_and_pass_axe(visit, served, name, width, scheme):
    page = visit(name, served, viewport={"width": width, "height": 800}, color_scheme=scheme)
    if name == "compare.html":
        expect(page.locator("#summary")).not_to_be_empty()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    found = Axe().run(page).response["violations"]
    assert [(each["id"], each["impact"], each["nodes"][0]["html"]) for each in found] == []
