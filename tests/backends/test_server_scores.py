"""A server that answers as vLLM does gives the local back end's scores and replies."""

import numpy as np
import pytest

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.backends.server_scores import _first_after
from support.servers import LikeVllm, chat, serving
from support.tiny import CHAT, make_tokenizer, save_tiny

# Blanks at the end, in the middle, at the start and within a word, and characters of several tokens.
FACTS = """\
relation,prompt,answer
a,The capital of Italy is [MASK].,Rome
a,Zürich is not in [MASK] but in 瑞士.,New Delhi
a,[MASK] is the capital of Peru.,Lima
a,What is the capital of 挪威?,奥斯陆
b,The capital is Pa[MASK].,ris
b,Dante was born in Ro[MASK] in 1265.,me
"""


VERSIONS = {"0.8": ("0.8", False), "0.11 with a start token": ("0.11", True), "0.36": ("0.36", False)}


@pytest.fixture(scope="module", params=VERSIONS.values(), ids=VERSIONS)
def served(request, tmp_path_factory):
    version, adds_start = request.param
    tokenizer = make_tokenizer("bpe", adds_start=adds_start, chat=CHAT if adds_start else None)
    model = save_tiny(
        tmp_path_factory.mktemp("served") / "tiny", "gpt2", tokenizer=tokenizer, n_positions=128
    )
    like_vllm = LikeVllm(model, version)
    like_vllm.module.generation_config.repetition_penalty = 1.1  # Qwen2.5's checkpoints have one.
    with serving(like_vllm) as server:
        yield model, server


@pytest.fixture
def both(served, tmp_path):
    model, server = served
    (tmp_path / "mine.csv").write_text(FACTS + f"b,{'far ' * 200}[MASK].,ris\n", encoding="utf-8")

    def call(**options):
        asked = {"facts": tmp_path / "mine.csv", "options": options, "quiet": True, "overwrite": True}
        local = knowprobe.run(model, output=tmp_path / "local", precision="fp32", **asked)
        where = {"base_url": server.url, "base_model": str(model)}
        return local, knowprobe.run("m", output=tmp_path / "served", **where, **asked)

    return call


@pytest.mark.parametrize("options", [{}, {"scope": "sentence"}, {"scope": "text"}, {"system": "Be brief."}])
def test_scores_equal_the_local_ones(served, both, options):
    if "system" in options and not served[1].respond.tokenizer.chat_template:
        options = {"most_options": 2}
    local, remote = (run.items("custom.mine").to_pylist() for run in both(**options))
    assert [bool(row["skipped"]) for row in remote] == [False] * 6 + [True]
    for own, theirs in zip(local, remote, strict=True):
        np.testing.assert_allclose(theirs.pop("scores") or [], own.pop("scores") or [], atol=1e-4, rtol=0)
        assert theirs.pop("confidence") == pytest.approx(own.pop("confidence"), abs=1e-4)
        assert theirs == own


def test_replies_equal_the_local_ones_and_the_runs_compare_and_share_a_board(both, tmp_path, cli):
    local, remote = both(mode="generate", instruction="", most_tokens=110)
    assert remote.items("custom.mine").equals(local.items("custom.mine"))
    assert remote.task("custom.mine").scored == 6
    assert knowprobe.gate(local, remote).passed
    assert knowprobe.verify(remote, facts=tmp_path / "mine.csv") == {"custom.mine": []}
    assert cli("leaderboard", local.path, remote.path, "-o", tmp_path / "site")[0] == 0
    assert any("--base-url" in it.read_text("utf-8") for it in (tmp_path / "site/models").glob("m-*.html"))


def test_a_first_word_without_a_probability_is_never_left_out_of_a_score(served, tmp_path):
    (tmp_path / "mine.csv").write_text(FACTS, encoding="utf-8")
    run = knowprobe.run("m", facts=tmp_path / "mine.csv", base_url=served[1].url, output=tmp_path / "run")
    has_start = served[1].respond.tokenizer.chat_template is not None
    assert run.task("custom.mine").scored == (6 if has_start else 5)


@pytest.mark.parametrize(
    ("whole", "first"), [(["a", "", "", ":奥"], 1), (["a", "", ":", "", "奥"], 3), (["a", ":", "", "奥"], 2)]
)
def test_the_tokens_inside_an_options_first_character_are_scored(whole, first):
    assert _first_after(["a", ":"], whole) == first


def test_logits_are_not_taken_for_log_probabilities(tmp_path):
    def respond(path, body):
        if path == "/chat/completions":
            return chat("Hello.")
        tokens = [*body["prompt"][0].split(), "."]
        logprobs = {"tokens": tokens, "token_logprobs": [None] + [12.5] * (len(tokens) - 1)}
        return {"choices": [{"index": 0, "text": body["prompt"][0] + ".", "logprobs": logprobs}]}

    with serving(respond) as server, pytest.raises(KnowprobeError, match="returns logits"):
        knowprobe.run("m", "starter.facts", base_url=server.url, output=tmp_path, limit=2)


def test_a_chat_is_not_ranked_if_the_server_closes_the_replys_turn(tmp_path):
    def respond(path, body):
        tokens = "".join(f"{it['content']}<end>" for it in body["messages"])
        return chat("Hello.") | {"prompt_logprobs": [None, *({ord(it): {"logprob": -1.0}} for it in tokens)]}

    (facts := tmp_path / "mine.csv").write_text(FACTS, encoding="utf-8")
    with serving(respond) as server, pytest.raises(KnowprobeError, match="adds tokens after a reply"):
        knowprobe.run("m", facts=facts, options={"chat": True}, base_url=server.url, output=tmp_path / "run")


@pytest.mark.parametrize(
    "logprobs",
    [
        None,
        {"content": [{"token": ".", "logprob": -0.5}]},
        {"tokens": ["."], "token_logprobs": [-0.5], "text_offset": [30]},
        {"tokens": [".", " It"], "token_logprobs": [-0.5, -1.0]},
    ],
)
@pytest.mark.parametrize("echoes_text", [False, True])
def test_a_server_that_ignores_echo_is_found_out(logprobs, echoes_text, tmp_path):
    def respond(path, body):
        if path == "/chat/completions":
            return chat("Hello.")
        texts = [prompt * echoes_text + "." for prompt in body["prompt"]]
        return {"choices": [{"index": n, "text": it, "logprobs": logprobs} for n, it in enumerate(texts)]}

    with serving(respond) as server, pytest.raises(KnowprobeError, match=r"log-probabilities.*mode=letters"):
        knowprobe.run("m", "starter.facts", base_url=server.url, output=tmp_path, limit=2)
