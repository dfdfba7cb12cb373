"""Each prompt is stored as what is new in it, and comes back whole."""

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from episodic_analysis.recording.apis.prompt_history import History, Prompt, whole_prompt

MESSAGES = st.lists(st.sampled_from("abcde").map(lambda word: {"content": word}), max_size=8)
SYSTEM = st.sampled_from(["short", "long " * 50, "other " * 50, [{"text": "block"}]])


def stored(prompts):
    history = History()
    for step, whole in enumerate(prompts, 1):
        prompt = Prompt(msgspec.json.encode(whole))
        new, repeats = history.shorten(prompt)
        history.remember(prompt, step)
        yield step, msgspec.json.decode(new), repeats


@given(st.lists(st.fixed_dictionaries({"messages": MESSAGES, "system": SYSTEM}), max_size=12))
def test_any_prompts_come_back_whole(prompts):
    earlier = {}
    for step, new, repeats in stored(prompts):
        earlier[step] = whole_prompt(new, repeats, earlier)
    assert list(earlier.values()) == prompts


def test_equal_messages_and_a_moving_cache_mark_cost_no_more_with_length():
    def prompt(turns):
        messages = [{"content": text} for turn in range(turns) for text in ("ok", str(turn))]
        return {"messages": [*messages[:-1], messages[-1] | {"cache_control": {}}]}

    sizes = [len(str(line[1:])) for line in stored(map(prompt, range(1, 200)))]
    assert sizes[-1] < sizes[5] + 20
