"""What holds for any input, in every format."""

import copy
import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodic_analysis as ea
from episodic_analysis.formats.registry import READERS
from episodic_analysis.readers import batches
from episodic_analysis.tables.columns import COLUMNS
from tests.builders.agent_logs import SESSIONS
from tests.builders.evaluation_logs import EVALUATIONS
from tests.builders.examples import EXAMPLES, RECORDS, RUNS, episodic
from tests.logs import assert_same_tables, rows, write

ODD = [
    None,
    True,
    -1,
    0.5,
    10**30,
    1e308,
    "",
    "x",
    "{",
    "1e999",
    [],
    [[]],
    {},
    {"a": None},
    [None, 1],
]
DAMAGE = [b"", b"\0", b"\n", b"\xff", b'"', b"{", b"}", b"[", b"\\ud83d", b"\r", b",", b"\\"]


def check_everything(folder):
    log = ea.load(folder, cache=False)
    tables = {name: getattr(log, name).to_pyarrow().to_pylist() for name in COLUMNS}
    for file in tables["files"]:
        counts = [file[name] for name in ("loaded", "ignored", "duplicate", "rejected")]
        data = (folder / file["file"]).read_bytes()
        assert min(counts) >= 0
        assert sum(counts) == file["lines"]
        if b"\0" not in data[:4]:  # else it reads as UTF-16
            assert file["lines"] == data.count(b"\n") + (data[-1:] not in b"\n")
    spent = [sum(row["cost_usd"] or 0 for row in tables[name]) for name in ("spend", "runs")]
    assert spent[0] == pytest.approx(spent[1])
    assert all((row["cost_usd"] or 0) >= 0 for row in tables["spend"])
    assert len(log.origin.texts(tables["events"])) == sum(run["steps"] for run in tables["runs"])
    return tables


def test_one_folder_can_mix_every_format(tmp_path):
    for name, data in EXAMPLES.items():
        (tmp_path / f"{name}.jsonl").write_bytes(data)
    tables = check_everything(tmp_path)
    formats = {reader.name for reader in READERS if not reader.recognises_file}
    assert {file["format"] for file in tables["files"]} >= {"episodic", *formats}
    assert (tables["problems"], len(tables["runs"])) == ([], RUNS + 1)  # and the array's


@given(st.randoms(use_true_random=True))
def test_damaged_bytes(tmp_path_factory, chance):
    folder = tmp_path_factory.mktemp("damaged")
    write(folder / "intact.jsonl", *episodic("intact"))
    for name, data in EXAMPLES.items():
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data) + 1)
            data = data[:at] + chance.choice(DAMAGE) + data[at + chance.choice([0, 1, 30, 400]) :]
        (folder / f"{name}.jsonl").write_bytes(data)
    check_everything(folder)


def indented(data):
    return "\n".join(json.dumps(json.loads(line), indent=2) for line in data.splitlines()).encode()


SAVED_AS = {
    "a byte-order mark": lambda data: b"\xef\xbb\xbf" + data,
    "CRLF and blank lines": lambda data: data.replace(b"\n", b"\r\n\r\n"),
    "no final newline": bytes.strip,
    "a banner": lambda data: b"Loading extensions...\n" + data,
    "a banner, and no final newline": lambda data: b"Loading extensions...\n" + data.strip(),
    "indented": indented,
    "an array": lambda data: b"[\n%b\n]" % b",\n".join(data.splitlines()),
    "by PowerShell": lambda data: indented(data).decode().replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress,
}


def load_examples(folder, save):
    for name in ("codex", "otlp", "chat", "atif", *SESSIONS, *EVALUATIONS):
        (folder / f"{name}.txt").write_bytes(save(EXAMPLES[name]))
    return ea.load(folder, cache=False)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load_examples(tmp_path_factory.mktemp("clean"), bytes)


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_users_save_them(tmp_path, clean, save):
    log = load_examples(tmp_path, save)
    assert_same_tables(clean, log, names=("runs", "spend", "tool_calls"), without=("line",))
    assert log.titles().equals(clean.titles())
    assert len(log.search("no rule").table) == len(clean.search("no rule").table) > 5


def test_a_logged_cost_of_zero_with_tokens_is_unpriced(tmp_path):
    for name in ("atif", "pi", "opencode", *EVALUATIONS):
        data = EXAMPLES[name].replace(b"claude-haiku-4-5", b"our-own")
        data = re.sub(rb'cost_usd": [\d.]+', b'cost_usd": 0', data)
        data = data.replace(b'"output_tokens": 10', b'"output_tokens": 10, "total_cost": 0')
        assert re.search(rb'(?i)cost\w*": (\{"total": )?0\b', data)
        (tmp_path / f"{name}.json").write_bytes(data)
    assert rows(ea.load(tmp_path).runs, "cost_usd", "cost_complete") == [(None, False)] * 5


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@given(st.randoms(use_true_random=True))
def test_odd_values(tmp_path_factory, chance):
    folder = tmp_path_factory.mktemp("odd")
    write(folder / "intact.jsonl", *episodic("intact"))
    for name, records in json.loads(json.dumps(RECORDS)).items():
        for holder, key in chance.sample(list(places(records)), 6):
            holder[key] = copy.deepcopy(chance.choice(ODD))
        write(folder / f"{name}.jsonl", *map(json.dumps, records))
    check_everything(folder)


@given(st.randoms(use_true_random=True))
def test_splitting_reordering_and_repeating_files_changes_nothing(tmp_path_factory, chance):
    whole, pieces = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("pieces")
    records = RECORDS["episodic"] + RECORDS["subagent"]
    write(whole / "log.jsonl", *records)
    by_file = {}
    for record in chance.sample(records, len(records)):
        for file in chance.sample(range(4), chance.randint(1, 2)):
            by_file.setdefault(file, []).append(record)
    for file, some in by_file.items():
        write(pieces / f"{file}.jsonl", *some)
    logs = (ea.load(folder, cache=False) for folder in (whole, pieces))
    assert_same_tables(*logs, names=list(COLUMNS)[:-2], without=("file", "line"))


def test_the_size_of_a_batch_changes_nothing(tmp_path, monkeypatch):
    for name, records in RECORDS.items():
        write(tmp_path / f"{name}.json", records if name in ("chat", "otlp") else "")
        write(tmp_path / f"{name}.jsonl", *([] if name in ("chat", "otlp") else records))
    whole = ea.load(tmp_path, cache=False)
    monkeypatch.setattr(batches, "_EVENTS_PER_BATCH", 2)
    monkeypatch.setattr(batches, "BLOCK_BYTES", 1)
    assert len(rows(whole.runs, "run_id")) == RUNS
    assert_same_tables(whole, ea.load(tmp_path, cache=False))
