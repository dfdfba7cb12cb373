"""What a search finds, in every kind of source, and what it must never find."""

import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodic_analysis as ea
from episodic_analysis.readers.lines import Block
from episodic_analysis.search.query import Query, shown_text
from episodic_analysis.search.scanning import Scanner
from tests.builders import claude_logs as claude
from tests.builders.examples import EXAMPLES
from tests.logs import log_of, rows, write

KEY = bytes(range(32))
SECRET = "sk-ant-api03-Zq7xK2mN8vB4cR6tY1wE5uI9oP3aS0dF"


def found(log, text, **options):
    table = log.search(text, **options).table
    return list(zip(table.run_id, table.field, strict=True))


def session(name="s1", second=0):
    own = {"session": name, "second": second}
    reply = (f"m-{name}", f"r-{name}")
    return [
        claude.user("Fix the flaky café test", **own),
        claude.assistant(*reply, {"type": "thinking", "thinking": "Perhaps a race"}, **own),
        claude.assistant(*reply, claude.text("I will rebase"), **own),
        claude.assistant(*reply, claude.use(name, command='git push -f "a\\b"'), **own),
        claude.answer(name, f"\x1b[31mRE\x1b[0mJECTED with {SECRET}", cwd="/only/meta", **own),
    ]


@pytest.fixture(scope="module", params=["plain", "gzip", "utf-16", "archive"])
def log(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    path = write(folder / "logs/s1.jsonl", *session())
    if request.param == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    elif request.param == "utf-16":
        path.write_bytes(path.read_text().encode("utf-16"))
    elif request.param == "archive":
        archive = ea.Archive(folder / "history", KEY)
        archive.add(ea.load(path))
        return archive.log()
    return ea.load(path)


def test_each_field_is_found_as_decoded_text_in_any_case(log):
    for text, field in [
        ("FLAKY CAFÉ", "prompt"),
        ("a race", "reasoning"),
        ("rebase", "reply"),  # on a line that only continues the reply
        ('-f "a\\b"', "args"),
        ("rejected", "result"),
    ]:
        assert found(log, text) == [("s1", field)]
    assert found(log, "only/meta") == []


def test_a_secret_can_be_neither_found_nor_probed(log):
    assert found(log, SECRET[:16]) == found(log, "Zq7x") == found(log, "asked") == []
    assert found(log, r"with (?=sk)", regex=True) == []
    assert found(log, r"Zq7x|\[masked", regex=True) == found(log, r"Zq8x|\[masked", regex=True)
    assert list(log.search("with [masked]").table.snippet) == ["REJECTED with [masked]"]
    assert "Zq7x" not in repr(log.search(SECRET))


# Letters with three cases, with two lengths, beyond 16 bits; JSON's own signs; hidden characters.
_PIECES = [
    *"aAbksi\u0130\u0131\u212a\u017f\u00e9\u00c9\u03c3\u03a3\u03c2\u4e2d\U00010400\U00010428",
    *' \n"\\/:[]-\b\x7f\x9b\u202e',
    *("\x1b[1m", "\x1b]0;title\x07", "u0041", " PASSWORD=ab1 "),
]
_TEXTS = st.lists(st.sampled_from(_PIECES), min_size=1, max_size=12).map("".join)
_VALUES = _TEXTS | st.lists(_TEXTS, max_size=3) | st.dictionaries(_TEXTS, _TEXTS, max_size=2)


def _escape_all(value):
    def escaped(string):
        units = json.loads(string[0]).encode("utf-16-be").hex(" ", 2).upper().split()
        return '"' + "".join(f"\\u{unit}" for unit in units) + '"'

    return re.sub(r'"(?:[^"\\]|\\.)*"', escaped, json.dumps(value))


_WRITERS = [json.dumps, lambda value: json.dumps(value, ensure_ascii=False), _escape_all]


def _part_of(data, text):
    start = data.draw(st.integers(0, max(len(text) - 1, 0)))
    part = text[start : start + data.draw(st.integers(1, 10))]
    part = data.draw(st.sampled_from([part, part.upper(), part.lower()]))
    return part if part.strip() else "a"


@settings(max_examples=400)
@given(_VALUES, st.sampled_from(_WRITERS), st.booleans(), st.booleans(), st.data())
def test_the_scan_never_misses_a_line_that_matches(value, dump, twice, as_regex, data):
    text = _part_of(data, shown_text(value))
    query = Query.of(f"(?:zzz|{re.escape(text)})" if as_regex else text, as_regex)
    line = (json.dumps(dump(value)) if twice else dump(value)).encode() + b"\n"
    if query.snippet(value):
        assert query.may_match(value)
        assert Scanner(query.phrases).matching_lines(Block(line, [1], None)).data


def test_the_scan_leaves_out_other_lines_and_keeps_the_numbers():
    lines = [b"git PUSH -f", b"", b"push", rb"git pu\u0073h", b"git push", rb"\u0073", b"git"]
    block = Block(b"\n".join([*lines, b"push\n"]), range(11, 19), None)
    kept = Scanner(["git push"]).matching_lines(block)
    assert list(kept.lines()) == [(11 + n, lines[n] + b"\n") for n in (0, 3, 4)]


def test_nothing_is_lost_between_blocks_or_threads(tmp_path, monkeypatch):
    for name in ("BLOCK_BYTES", "_GROUP_BYTES", "_AHEAD_BYTES"):
        monkeypatch.setattr(f"episodic_analysis.search.candidates.{name}", 500)
    for run in range(40):
        said = (f"{'hay' if n % 3 else 'needle'} {n}" for n in range(30))
        write(tmp_path / f"{run}.jsonl", *(claude.user(text, session=f"s{run}") for text in said))
    table = ea.load(tmp_path).search("needle").table
    expected = {(f"s{run}", n + 1, f"needle {n}") for run in range(40) for n in range(0, 30, 3)}
    assert set(zip(table.run_id, table.line, table.snippet, strict=True)) == expected


def brute_force(log, text):
    events = log.events.to_pyarrow().to_pylist()
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    return {
        (event["run_id"], event["step"])
        for event, texts in zip(events, log.origin.texts(events), strict=True)
        for value in (*texts.values(), event["message"])
        if any(hit[0] for hit in pattern.finditer(shown_text(value)))
    }


def steps(log, text):
    table = log.search(text, limit=None).table
    assert not table.duplicated(["run_id", "step"]).any()
    return set(zip(table.run_id, table.step, strict=True))


@settings(max_examples=10)
@given(st.lists(_TEXTS, min_size=3, max_size=3), st.sampled_from(_WRITERS), st.data())
def test_search_equals_a_brute_force_search(tmp_path_factory, texts, dump, data):
    folder = tmp_path_factory.mktemp("logs")
    prompt, argument, result = texts
    call = claude.assistant("m", "r", claude.use(command=argument))
    write(folder / "s1.jsonl", *map(dump, [claude.user(prompt), call, claude.answer("t1", result)]))
    own = {"event": "tool_response", "run_id": "r", "tool": "t"}
    write(folder / "r.jsonl", *(f'{json.dumps(own)[:-1]}, "result": {dump(t)}}}' for t in texts))
    log = ea.load(folder, cache=False)
    text = _part_of(data, shown_text(data.draw(st.sampled_from(texts))).replace("masked", ""))
    if text.lower() not in "masked":
        assert steps(log, text) == brute_force(log, text)


def test_every_format_equals_a_brute_force_search(tmp_path):
    for name, data in EXAMPLES.items():
        (tmp_path / f"{name}.jsonl").write_bytes(data)
    log = ea.load(tmp_path)
    for text in ("make", "IT", "o", "gave up"):
        assert steps(log, text) == brute_force(log, text) != set()


def test_json_text_numbers_and_argument_lists_read_naturally_and_images_do_not(tmp_path):
    call = {"event": "tool_response", "run_id": "r", "tool": "t"}
    image = {"type": "image", "name": "logo", "source": {"data": "AAflakyAA" * 20}}
    results = [json.dumps({"city": "München"}), {"argv": ["git", "push"], "n": 4711}, [image]]
    log = log_of(tmp_path, *(call | {"result": result} for result in results))
    expected = {"münchen": [1], "git push": [2], "n: 4711": [2], "logo": [3], "flaky": []}
    for text, lines in expected.items():
        assert list(log.search(text).table.line) == lines


def test_a_recorders_detail_is_searched_whatever_its_log_is_called(tmp_path):
    recorder = ea.Recorder(tmp_path, level="DEBUG")
    look_up = ea.tool(lambda city: f"{city} is sunny")
    for name in ("Run/1", "r2"):
        with recorder.run(run_id=name):
            look_up(f"Zürich of {name}")
    (tmp_path / "r2.jsonl").rename(tmp_path / "renamed.jsonl")
    log = ea.load(tmp_path)
    assert sorted(found(log, "ZÜRICH", field="result")) == [("Run/1", "result"), ("r2", "result")]


@pytest.fixture
def two(tmp_path):
    write(tmp_path / "logs/s1.jsonl", *session("s1"))
    write(
        tmp_path / "logs/s2.jsonl", *session("s2", 30), claude.user("Ship", session="s2", second=31)
    )
    return ea.load(tmp_path / "logs")


def test_search_honours_the_selection_and_where_selects_by_text(two):
    assert found(two, "flaky") == [("s2", "prompt"), ("s1", "prompt")]
    assert found(two.where(run_id="s1"), "flaky") == [("s1", "prompt")]
    assert rows(two.where(text="ship").runs, "run_id") == ["s2"]
    assert rows(two.where(text=["ship", "rebase"], run_id="s1").runs, "run_id") == ["s1"]
    assert rows(two.where(text="nowhere").tool_calls, "run_id") == []
    assert "Fix the flaky café test" in repr(two.search("rebase"))


def test_a_match_in_a_call_or_its_result_names_the_tool(two):
    table = two.where(run_id="s1").search("flaky|git push|rejected|a b|c d|e f", regex=True).table
    assert list(table.tool.fillna("")) == ["", "Bash", "Bash"]


def test_a_limit_is_stated_only_when_it_cuts_the_answer(two):
    assert '"flaky" is in more than 1 step.' in two.search("flaky", limit=1).headline
    assert two.search("flaky", limit=2).headline == '"flaky" is in 2 steps of 2 runs.'


def test_text_that_has_gone_is_named(two, tmp_path):
    archive = ea.Archive(tmp_path / "history")
    archive.add(two)
    assert "only with its key" in archive.log().search("flaky").notes[0]
    (tmp_path / "logs/s1.jsonl").unlink()
    report = two.search("flaky")
    assert list(report.table.run_id) == ["s2"]
    assert report.notes[0].startswith("Can't read the text in s1.jsonl")
    with pytest.raises(ea.EpisodicError, match="Can't tell which runs"):
        two.where(text="flaky")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" ", {}, "Say what to search for"),
        ("(a", {"regex": True}, "not a valid regular expression: missing"),
        ("(a{9999}){9999}", {"regex": True}, "repeat counts are too large"),
        ("(a|aa)+$", {"regex": True}, "took over"),
        ("a", {"field": "answer"}, "Choose from: prompt"),
        ("a", {"limit": 0}, "The limit is a number of steps"),
    ],
)
def test_a_bad_search_gets_a_clear_line(tmp_path, monkeypatch, text, options, message):
    monkeypatch.setattr("episodic_analysis.search.query._SECONDS", 0.05)
    log = log_of(tmp_path, claude.user("a" * 60 + "!"))
    with pytest.raises(ea.EpisodicError, match=message):
        log.search(text, **options)


def test_a_count_is_a_lower_bound_when_a_file_has_gone(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", {"event": "llm_call", "run_id": name, "reply": "flaky"})
    log = ea.load(tmp_path)
    (tmp_path / "a.jsonl").unlink()
    assert log.search("flaky").headline == '"flaky" is in at least 1 step of 1 run.'


@pytest.mark.parametrize("bytes_at_once", [1, 200, 2**20])
def test_each_small_file_keeps_its_own_text(tmp_path, monkeypatch, bytes_at_once):
    monkeypatch.setattr("episodic_analysis.formats.log_texts.BLOCK_BYTES", bytes_at_once)
    for name, key in zip("abcde", ["reply", "response"] * 3, strict=False):
        lines = ({"event": "llm_call", "run_id": name, key: f"flaky {name}{n}"} for n in (1, 2))
        write(tmp_path / f"{name}.jsonl", *lines)
    table = ea.load(tmp_path).search("flaky").table
    assert sorted(zip(table.run_id, table.line, table.snippet, strict=True)) == [
        (name, n, f"flaky {name}{n}") for name in "abcde" for n in (1, 2)
    ]
