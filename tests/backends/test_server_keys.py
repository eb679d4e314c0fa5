"""A key goes only to its own server, and into no file or message."""

import traceback

import pytest

from knowprobe import KnowprobeError
from knowprobe.backends.server_address import address_of
from support.served_sums import TASK, adder, number_in, run
from support.servers import Raw, chat, serving

KEY = "sk-Xq7/Lp2+Vw9zR4tY6uB8"
pytestmark = pytest.mark.usefixtures("in_own_folder")


def test_only_the_named_key_is_sent_and_neither_it_nor_the_address_is_stored(monkeypatch, tmp_path):
    with serving(adder()) as server, serving(adder()) as other:
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", "ambient")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: ambient\nX-Team: ambient")
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("MINE", KEY + "\n")
        server.respond = lambda path, body: Raw(500) if number_in(body) == 9 else chat(f"I got {KEY}.")
        with pytest.raises(KnowprobeError):
            run(server, api_key_env="MINE", output="interrupted")
        server.respond = lambda path, body: chat(f"I got {KEY}.")
        assert not other.headers
        found = run(server, api_key_env="MINE", judge="j", judge_base_url=other.url)
    assert {it.get("Authorization") for it in server.headers} == {f"Bearer {KEY}"}
    assert {it.get("Authorization") for it in other.headers} == {None}
    assert "ambient" not in str(server.headers + other.headers)
    stored = str([it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()]) + str(found.items(TASK))
    assert not any(it in stored + str(other.bodies) for it in (KEY, "127.0.0.1"))


@pytest.mark.parametrize("status", [200, 307, 400, 401, 404, 500])
def test_no_message_has_a_key_and_no_redirect_is_followed(status, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    in_path = "tok_" + "9f3a" * 5
    with serving(adder()) as other:
        reply = Raw(status, f"Bad key {KEY}, {KEY[:12]}*** at /{in_path}/v1", {"Location": other.url})
        with serving(lambda *_: reply) as server, pytest.raises(KnowprobeError) as caught:
            run(server, api_key_env="MINE", base_url=server.url.replace("/v1", f"/{in_path}/v1"))
    shown = "".join(traceback.format_exception(caught.value))
    assert (KEY[:10] in shown, in_path in shown, other.headers) == (False, False, [])


@pytest.mark.parametrize(
    ("url", "gets_it"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1/", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example.test/v1", False),
        ("https://myapi.openai.com/v1", False),
        ("https://example.test/api.openai.com", False),
    ],
)
def test_openais_key_is_chosen_for_its_own_host_only(url, gets_it):
    assert address_of(url, None, {"OPENAI_API_KEY": KEY}).key == (KEY if gets_it else None)
    if not gets_it:
        with pytest.raises(KnowprobeError, match="own host only"):
            address_of(url, "OPENAI_API_KEY", {"OPENAI_API_KEY": KEY})


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://me:SECRET@example.test/v1", None),
        ("https://example.test/v1?key=SECRET", None),
        ("https://example.test\\SECRET.api.openai.com/v1", None),
        ("example.test:SECRET/v1", None),
        ("https://example.test/v1", "SECRET"),
        ("https://example.test/v1", "SPACED"),
    ],
)
def test_a_misplaced_key_is_refused_without_being_repeated(url, variable):
    with pytest.raises(KnowprobeError) as caught:
        address_of(url, variable, {"SPACED": "Bearer SECRET"})
    assert "SECRET" not in str(caught.value)
