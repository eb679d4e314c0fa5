import openai
import pytest

from support.served_sums import SIZE


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    """Work in a folder that has the task of sums, and retry requests without a pause."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(openai.OpenAI, "_calculate_retry_timeout", lambda *_: 0)
    rows = (f"What is {number} plus 100?,{number + 100}" for number in range(SIZE))
    (tmp_path / "sums.csv").write_text("\n".join(["question,answer", *rows]))
