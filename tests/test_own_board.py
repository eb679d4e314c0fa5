"""The runs in leaderboard/results, and the site that is built from them."""

import json
import tomllib
from pathlib import Path

import yaml

import knowprobe

HOME = Path(__file__).parents[1] / "leaderboard"
RUNS = sorted((HOME / "results").iterdir())


def test_the_board_has_the_suites_tasks_and_limits():
    members = [
        {"task": it} if isinstance(it, str) else it
        for it in yaml.safe_load((HOME / "suite.yaml").read_bytes())["tasks"]
    ]
    board = tomllib.loads((HOME / "board.toml").read_text(encoding="utf-8"))
    assert board["suite"] == [it["task"] for it in members]
    assert board["tasks"] == {it["task"]: {"limit": it["limit"]} for it in members if "limit" in it}


def test_every_entrant_is_on_the_site(tmp_path):
    front = knowprobe.leaderboard(HOME / "results", tmp_path, config=HOME / "board.toml")
    listed = json.dumps(json.loads(front.with_name("leaderboard.json").read_bytes()))
    assert all(json.dumps(knowprobe.load(run).model.name) in listed for run in RUNS)
    assert sum(file.stat().st_size for run in RUNS for file in run.glob("items/*")) < 10_000_000


def test_the_injected_run_follows_from_its_rows_and_the_data(shared):
    run = knowprobe.load(HOME / "results" / "distilbert-base-uncased-conceptnet")
    # Which facts LAMA-UHN keeps takes minutes to work out.
    tasks = {name: result for name, result in run.tasks.items() if not name.startswith("lama_uhn")}
    part = knowprobe.Run(run.path, run.record.model_copy(update={"tasks": tasks}))
    assert knowprobe.verify(part, shared / "data") == {name: [] for name in tasks}
