import pytest

from episodic_analysis.text.messages import key_error_line, says_nothing
from episodic_analysis.text.signatures import signature

LADDER = [
    "src/a.ts(3,1): TS2304 Cannot find name",
    "ValueError: bad",
    "2 tests ended in error today",
    "FAIL src/a.spec.ts",
    "zsh: command not found: pnpm",
]


@pytest.mark.parametrize("rung", range(len(LADDER)))
def test_the_best_line_wins_wherever_it_stands(rung):
    lines = LADDER[rung:]
    for order in (lines, lines[::-1]):
        assert key_error_line("\n".join(["Exit code 1", "starting", *order])) == LADDER[rung]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Exit code 1\r\n\x1b[1;31merror\x1b[0m:   no\tway\r\n", "error: no way"),
        ('Traceback:\n  except KeyError:\n  raise OSError("x")\nOSError: x', "OSError: x"),
        ("an error\npanic: nil map\ngoroutine 1", "panic: nil map"),
        ("> assert a\nE       assert 1 == 2\nt.py:5: AssertionError", "E assert 1 == 2"),
        ("✓ throws TypeError: always\nsrc/error.ts\n--- FAIL: TestA", "--- FAIL: TestA"),
        ("<tool_use_error>No match.\nString: TypeError: x</tool_use_error>", "No match."),
        ('error: "Repository \\"a/b\\" not found"', 'error: Repository "a/b" not found'),
        (
            "var (\n\terr error\nrg: a: No such file or directory",
            "rg: a: No such file or directory",
        ),
        ('  \u00d7 Expected a type.\n  4  5 │ let a = "unknown";', "\u00d7 Expected a type."),
        ("Exit code 1\n  12 │ } catch (error: unknown) {", "Exit code 1"),
        ("Exit code 2\nDear diary, today", "Exit code 2"),
        (
            "Wall time: 1 seconds\nProcess exited with code 1\nOutput:\n",
            "Process exited with code 1",
        ),
        ("\nRate limited\nTry later", "Rate limited"),
        ("=== session starts ===\nplatform\n=== 5 deselected ===\n", "5 deselected"),
        ("", ""),
    ],
)
def test_key_error_line(text, line):
    assert key_error_line(text) == line


@pytest.mark.parametrize(
    ("message", "masked"),
    [
        ("[ERR_PNPM_X] Ignored: a@0.2.5, @b/c@1", "[ERR_PNPM_X] Ignored: <id>"),
        (
            "can't open 'Ann's notes' or \"a \\\" b\" or `c`",
            "can't open <value> or <value> or <value>",
        ),
        ("no user \u201cAnn Lee\u201d or \u2018Bo\u2019", "no user <value> or <value>"),
        ('cut short: "private words', "cut short: <value>"),
        ("mail ann.lee@example.com failed", "mail <id> failed"),
        ("GET postgres://ann:pw@db/x?y=1 failed", "GET <url> failed"),
        ("lookup db.example.com at 10.0.0.1:5432", "lookup <path> at <n>"),
        ("/private or ~/a/b.py:3:14 or notes.txt.", "<path> or <path>:<n> or <path>."),
        ("job 550e8400-e29b-41d4-a716-446655440000 took 2m37s", "job <id> took <n>"),
        ("bad user=ann", "bad user=<value>"),
        ("expected [ [ 1, -2 ], …(3) ] to be []", "expected <value> to be <value>"),
        ("waited 500 ms for 404 files", "waited <n> ms for <n> files"),
    ],
)
def test_signature_masks_what_varies(message, masked):
    assert signature(message) == masked


@pytest.mark.parametrize(
    "message",
    [
        "HTTP 429",
        "Request failed with status code 500",
        "503 Service Unavailable",
        "API Error: 529",
        "Exit code 137",
        "error TS2304: no name",
        "error[E0308]: mismatched types",
        "urllib3.exceptions.ReadTimeoutError: slow",
    ],
)
def test_signature_keeps_what_tells_faults_apart(message):
    assert signature(message) == message


def test_signature_keeps_the_kind_of_an_api_error_and_not_its_words():
    body = '400 {"type":"invalid_request_error","message":"private words"}'
    assert signature(body) == '400 {"type":"invalid_request_error","message":<value>}'


@pytest.mark.parametrize("piece", ["a", " ", "\n", "'", "[", "\x1b]", "1.", "=", "a:1"])
def test_a_huge_output_gives_a_short_signature(piece):
    assert len(signature(key_error_line(piece * 100_000))) <= 160


@pytest.mark.parametrize("message", ["{} from upstream", "HTTPError: {} while fetching"])
def test_a_status_tells_two_faults_apart(message):
    assert signature(message.format(500)) != signature(message.format(503))


@pytest.mark.parametrize(
    ("message", "names"),
    [
        ("--- FAIL: {} (0.01s)", ["TestListsSessionsWithoutShadowBranch_Case2", "TestSync/http_2"]),
        ("FAILED tests/a.py::Suite::{}", ["test_utf8", "test_a_very_long_name_for_a_single_test"]),
        ("thread '{}' panicked at src/a.rs:3:9:", ["tests::adds", "tests::parses"]),
        ("a.py:1:8: {} `os` is wrong", ["F401", "PLR0913"]),
        ("{} [*] `os` is wrong", ["F401", "F811"]),
        ("3:7 error 'x' is wrong {}", ["@typescript-eslint/no-unused-vars", "jsx-a11y/alt-text"]),
        ("a.go:4:2: " + "very " * 40 + "wrong ({})", ["errcheck", "gosec"]),
    ],
)
def test_signature_keeps_the_name_of_a_test_or_rule(message, names):
    for name in names:
        assert name in signature(message.format(name))


def test_a_test_file_is_still_a_path():
    assert signature("no test_a1.py or tests/test_b.py") == "no <path> or <path>"


@pytest.mark.parametrize(
    "last",
    [
        "[lint] ERROR task failed",
        "make: *** [Makefile:4: lint] Error 1",
        "make[1]: *** [lint] Error 2",
        "npm error Lifecycle script `lint` failed with error:",
        " ELIFECYCLE  Command failed with exit code 1.",
        "error Command failed with exit code 1.",
        "error: Recipe `lint` failed on line 2 with exit code 1",
        "FAIL\texample.com/a [build failed]",
    ],
)
def test_a_task_runners_last_line_gives_way_to_a_better_one(last):
    better = "a.go:4:2: result is never used (ineffassign)"
    assert key_error_line(f"Exit code 1\n{better}\n{last}") == better
    assert says_nothing(signature(key_error_line(f"Exit code 1\nworking\n{last}")))


@pytest.mark.parametrize(
    ("output", "line"),
    [
        ("E   assert 1 == 2\nFAILED t.py::test_a - assert", "FAILED test_a: E assert 1 == 2"),
        (" FAIL  a.ts > cart > adds\nAssertionError: no", "FAILED cart > adds: AssertionError: no"),
        ("E   ImportError: x\nFAILED t.py::test_a", "E ImportError: x"),
    ],
)
def test_an_assertion_names_its_test(output, line):
    assert key_error_line(output) == line == key_error_line(line)
