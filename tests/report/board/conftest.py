import json

import pytest

import knowprobe


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def build(tmp_path, runs):
    """Builds the site of all runs, and returns its results by model and task."""

    def build(toml=None):
        config = tmp_path / "board.toml"
        config.write_text(toml or "")
        knowprobe.leaderboard(runs, tmp_path / "site", config if toml else None)
        content = json.loads((tmp_path / "site" / "leaderboard.json").read_text())
        build.tasks = {task["task"]: task for task in content["tasks"]}
        build.front = (tmp_path / "site" / "index.html").read_text()
        return {(row["model"], row["task"]): row for row in content["results"]}

    return build
