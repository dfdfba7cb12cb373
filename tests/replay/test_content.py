"""Images and masked values in what a replay gives back."""

import pytest

import episodic_analysis as ea

URL = "data:image/png;base64,AAAA"
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
MCP = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


@pytest.mark.parametrize(
    "content",
    [
        [BLOCK],
        [{"type": "input_image", "image_url": URL}],
        [{"type": "image_url", "image_url": {"url": URL}}],
        [MCP],
        {"content": [MCP], "isError": False},
    ],
)
def test_an_image_is_sent_as_an_image_or_left_out(tmp_path, content):
    with ea.Recorder(tmp_path).run("r") as episode:
        episode.user_message(content)
        episode.tool_call("screenshot", {}, result=content)
    replay = ea.load(tmp_path).run("r").replay()
    asked, _, result = replay.messages()
    assert asked["content"] == [{"type": "image_url", "image_url": {"url": URL}}]
    assert result["content"] == "[image]"
    asked, _, result = replay.messages("anthropic")
    assert asked["content"] == result["content"][0]["content"] == [BLOCK]


def test_a_masked_value_is_announced_and_never_reaches_a_live_tool(tmp_path):
    stored = []

    def agent(wrap):
        settings = wrap(lambda: {"password": "hunter2"}, name="read")()
        wrap(lambda text: stored.append(text), name="write")(f"PW {settings['password']}")

    with ea.Recorder(tmp_path).run("r") as episode:
        agent(episode.tool)
    replay = ea.load(tmp_path).run("r").replay(step=4)
    assert "can't pass that to a live tool" in " ".join(repr(replay).split())
    with pytest.warns(UserWarning, match="step 2 has .masked. in place of a secret"):
        player = replay.player()
    with pytest.raises(ea.ReplayMismatch, match="to write, which was not run"):
        agent(player.tool)
    assert stored == ["PW hunter2"]
