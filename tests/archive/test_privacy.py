"""What can be read from an archive with its key, and what can't be without."""

import base64
import json

import pandas as pd
import pytest

import episodic_analysis as ea
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.cache import bundles, entries
from episodic_analysis.recording.sampling import is_sampled
from tests.archive.archives import KEY, decoded, logged, run
from tests.builders import claude_logs as claude
from tests.logs import rows, write

PROMPT = "Please reconcile the zanzibar ledger for our customer"
FAILED = pd.DataFrame({"run_id": ["a"], "success": [False], "judge": ["tests"]})
SECRET = "sk-ant-api03-" + "Zq7x" * 12


def plant(folder):
    """The prompt and the secret, wherever an agent's log can hold them."""
    with ea.Recorder(folder).run("r1", "T-1", token=SECRET) as episode, episode.phase("execute"):
        episode.llm_call(model="m", prompt=PROMPT, reply=f"{PROMPT} {SECRET}", reasoning=PROMPT)
        episode.tool(lambda text: text, name="echo")(text=f"{PROMPT} {SECRET}")
        episode.set_outcome(success=False, output=PROMPT)
    write(
        folder / "plain.jsonl",
        {"run_id": "r2", "event": "run_start", "prompt": PROMPT, "api_key": SECRET},
        {"run_id": "r2", "event": "planning", "plan": PROMPT, "note": SECRET},
        {"run_id": "r2", "event": "tool_call", "tool": "t", "error": f"bad key {SECRET}"},
        {"run_id": "r2", "event": "policy_flag", "flag": "f", "reason": f"saw {SECRET}"},
        f'{{"event": "llm_call", "prompt": "{PROMPT} {SECRET}',
    )
    call = claude.use(command=f"API_KEY={SECRET} run '{PROMPT}'")
    failure = claude.answer(content=f"Error: bad key {SECRET}", is_error=True)
    write(folder / "s1.jsonl", claude.user(PROMPT), claude.assistant("m1", "r1", call), failure)


@pytest.mark.parametrize("key", [None, KEY], ids=["no key", "key"])
def test_a_planted_prompt_and_secret_are_in_neither_archive_nor_cache(tmp_path, monkeypatch, key):
    monkeypatch.setenv("EPISODIC_CACHE_DIR", str(tmp_path / "cache"))
    plant(tmp_path / "logs")
    archive = ea.Archive(tmp_path / "history", key)
    archive.add(ea.load(tmp_path / "logs"))
    log = ea.load(archive.path, key=key)
    read = repr([log.run(name).steps().to_dict() for name in ("r1", "r2", "s1")])
    assert ("zanzibar" in read) == bool(key)
    assert "Zq7x" not in read

    cached = [path.read_bytes() for path in entries.cache_root().rglob("*") if path.is_file()]
    for bundle in map(bundles.read, entries.cache_root().rglob("*.bundle")):
        cached += [bundles.table(bundle, name).to_pylist() for name in bundle]
    for found in (decoded(archive.path), repr(cached)):
        assert "execute" in found
        assert "zanzibar" not in found
        assert "Zq7x" not in found


@pytest.mark.parametrize("key", [None, KEY], ids=["no key", "key"])
def test_prose_in_the_tables_needs_the_key(tmp_path, key):
    quoted = f"ValueError: can't parse {PROMPT}"
    records = [
        {"event": "run_start", "note": "mend the zanzibar ledger", "team": "billing"},
        {"event": "llm_call", "prompt": [{"role": "user", "content": PROMPT}]},
        {"event": "planning", "place": "zanzibar", "depth": 3, "sure": True},
        {"event": "tool_call", "tool": "t", "error": quoted},
        {"event": "error", "error_type": "the zanzibar ledger is shut", "message": "no 'zanzibar'"},
        {"event": "policy_flag", "flag": "force_draft", "reason": "zanzibar is large"},
    ]
    archive = ea.Archive(tmp_path / "history", key)
    archive.add(logged(tmp_path, "a.jsonl", records))
    assert "zanzibar" not in decoded(archive.path)
    log = ea.load(archive.path)
    assert [text.partition("#")[0] for text in rows(log.errors, "signature")] == [
        "ValueError: ",
        "",
    ]
    assert rows(log.errors, "message") == [None, None]
    assert json.loads(rows(log.events, "extra")[2]) == {"depth": 3, "sure": True}
    assert rows(log.runs, "team", "note", "forced_draft") == [("billing", None, True)]
    if key:
        assert rows(archive.log().errors, "message") == [quoted, "no 'zanzibar'"]
        assert rows(archive.log().flags, "reason") == ["zanzibar is large"]


def test_an_archived_run_replays_after_its_logs_are_gone(tmp_path):
    archive = ea.Archive(tmp_path / "history", KEY)
    archive.add(logged(tmp_path, "a.jsonl", run("a")))
    (tmp_path / "logs" / "a.jsonl").unlink()
    player = archive.log().run("a").replay().player()
    assert player.call("read", {"path": "1.py"}) == "r1"
    with pytest.raises(ea.RecordedError, match="r2"):
        player.call("read", {"path": "2.py"})


def test_expired_replies_are_never_made_up(tmp_path):
    said = claude.assistant("m1", "r1", claude.text("Looking"), claude.use(command="ls"))
    archive = ea.Archive(tmp_path / "history", KEY)
    archive.add(logged(tmp_path, "s1.jsonl", [claude.user("Go"), said, claude.answer()]))
    archive.prune("2026-07-15", apply=True)
    replay = archive.log().run("s1").replay()
    assert "its reply was not logged" in repr(replay)
    assert replay.player().call("Bash", {"command": "ls"}) == "ok"


def test_text_is_kept_for_all_but_the_unsampled_successes(tmp_path):
    names = [f"s{n}" for n in range(60)]
    records = [record for name in names for record in run(name, success=True, calls=1)]
    archive = ea.Archive(tmp_path / "history", KEY)
    archive.add(logged(tmp_path, "a.jsonl", [*records, *run("failed"), *run("cut")[:5]]))
    log = archive.log()
    events = log.events.to_pyarrow().to_pylist()
    kept = {e["run_id"] for e, text in zip(events, log.origin.texts(events), strict=True) if text}
    sampled = {name for name in names if is_sampled(name, 0.05)}
    assert sampled
    assert kept == {"failed", "cut", *sampled}


def test_a_key_can_come_later_but_is_then_needed_to_add(tmp_path):
    folder, log = tmp_path / "history", logged(tmp_path, "a.jsonl", run("a"))
    ea.Archive(folder).add(log)
    ea.Archive(folder, KEY).add(log)
    assert ea.load(folder, key=KEY).run("a").steps().result.dropna().tolist() == ["r1", "r2"]
    ea.Archive(folder, KEY).add(ea.load(folder).with_outcomes(FAILED))
    assert rows(ea.load(folder, key=KEY).errors, "message") == ["OSError: disk 7 is gone"]
    with pytest.raises(ea.EpisodicError, match="adding needs its key"):
        ea.Archive(folder).add(log)
    wrong, other = ea.Archive(folder, bytes(32)), ea.Archive(tmp_path / "other", bytes(32))
    for act in (
        wrong.log,
        wrong.trends,
        wrong.prune,
        lambda: wrong.add(log),
        lambda: other.add(wrong),
    ):
        with pytest.raises(ea.EpisodicError, match="Wrong key"):
            act()


@pytest.mark.parametrize(
    "held", [KEY, KEY + b"\n", KEY.hex().encode() + b"\n", base64.b64encode(KEY)]
)
def test_a_key_file_is_raw_hex_or_base64(tmp_path, held):
    (tmp_path / "key").write_bytes(held)
    assert Key(tmp_path / "key").open(Key(KEY).seal("text", "here"), "here") == "text"


def test_sealed_text_opens_only_unaltered_and_in_its_place():
    key = Key(KEY)
    sealed = key.seal("text", "run a")
    assert sealed != key.seal("text", "run a")
    for data, place in ((sealed, "run b"), (sealed[:-1] + bytes([sealed[-1] ^ 1]), "run a")):
        with pytest.raises(ea.EpisodicError, match="has been altered"):
            key.open(data, place)


def test_without_a_key_errors_group_but_their_words_and_targets_are_gone(tmp_path):
    def failure(name, message):
        call = {"run_id": name, "event": "tool_call", "tool": "Read", "http_status": 404}
        return call | {"args": {"file_path": "/notes/zanzibar.txt"}, "error": message}

    messages = ["LookupError: nobody in zanzibar"] * 2 + ["LookupError: zanzibar is closed"]
    archive = ea.Archive(tmp_path / "history")
    archive.add(logged(tmp_path, "a.jsonl", map(failure, "abc", messages)))
    assert "zanzibar" not in decoded(archive.path)
    a, b, c = rows(archive.log().errors.order_by("run_id"), "signature")
    assert a == b != c
    assert a.startswith("LookupError: HTTP 404: #")


@pytest.mark.parametrize("logged_as_success", [False, True])
def test_a_run_regraded_as_failed_gets_its_text_from_the_logs(tmp_path, logged_as_success):
    records = run("a", success=True)
    log = logged(tmp_path, "a.jsonl", records if logged_as_success else records[:-2])
    archive = ea.Archive(tmp_path / "history", KEY, sample_successes=0)
    archive.add(log.with_outcomes([{"run_id": "a", "success": True}]))
    archive.add(archive.log().with_outcomes(FAILED))
    archive.add(log)
    assert archive.log().run("a").steps().result.dropna().tolist() == ["r1", "r2"]


def test_a_study_without_text_shows_what_an_archive_does_without_its_key(tmp_path):
    labels = {"customer": "Jane Roe", "topic": "请核对这位客户的账目并且退还多收的款项", "arm": "b"}
    logs = write(
        tmp_path / "log.jsonl",
        {"run_id": "r", "event": "run_start", **labels},
        {"run_id": "r", "event": "policy_flag", "flag": "f", "set_by": PROMPT},
        {"run_id": "r", "event": "policy_flag", "flag": "g", "set_by": "the coverage gate"},
        {"run_id": "r", "event": "error", "error_type": PROMPT},
    )
    assert rows(ea.load(logs).runs, *labels) == [tuple(labels.values())]
    archive = ea.Archive(tmp_path / "history")
    archive.add(ea.load(logs))
    for log in (archive.log(), ea.Study(logs, text=False).log):
        assert rows(log.runs, *labels) == [(None, None, "b")]
        assert rows(log.flags, "flag", "set_by") == [("f", None), ("g", "the coverage gate")]
        assert rows(log.errors, "error_type") == [None]
