import pytest
from hypothesis import given
from hypothesis import strategies as st

from episodic_analysis.text.commands import describe


def bash(script):
    return describe("Bash", {"command": script})


@pytest.mark.parametrize(
    "script",
    [
        "pnpm test",
        "pnpm test 2>&1",
        "pnpm test>out.log 2>&1 &",
        "2>/dev/null pnpm test -- --run src/a.spec.ts",
        "pnpm run test",
        "pnpm --silent test",
        "pnpm -C build --filter=web run test",
        'cd "/my projects/a;b" && pnpm test || true',
        "cd $(git rev-parse --show-toplevel)\npnpm test",
        "root=$(git rev-parse --show-toplevel); pnpm test",
        'out="$(pnpm test 2>&1)"; echo "$out"',
        "CI=1 NAME='a b' env -u HOME X=1 timeout -k 5 60s pnpm test",
        "export CI=1; source .env; time sudo -u ci /usr/local/bin/pnpm test",
        "npx --yes pnpm@9 test",
        "corepack pnpm \\\n  test",
        "bash -lc 'cd app && pnpm test'",
        '/bin/zsh -c "sh -c \\"pnpm test\\""',
        "(cd app; pnpm test)",
        "# first make sure | it's green\npnpm test # again | twice",
        "cat > a.ts <<'EOF'\nit's prose | rm -rf\nEOF\npnpm test",
        "cat <<-END >a\n\tmake all\n\tEND\nls | wc -l; pnpm test",
        'echo "$(date "+%H; make it")" && pnpm test',
        "for i in one two; do pnpm test; done",
        "for ((i=0; i<3; i++)); do pnpm test; done",
        "names=(make all); if [ -f a ]; then pnpm test; fi",
        "command -v pnpm && pnpm test",
        "yes | pnpm test",
        "pnpm test -t 'a|b'",
        "set -euo pipefail; pnpm test | tail",
    ],
)
def test_wrapping_changes_nothing(script):
    assert bash(script) == ("pnpm test", False)


@pytest.mark.parametrize(
    "script",
    [
        "pnpm test 2>&1 | tail -20",
        "pnpm test|&tee log",
        "(cd app && pnpm test) 2>&1 | head",
        "{ pnpm test; echo done; } | head",
        "for i in 1 2; do pnpm test; done | head",
        "pnpm test $(ls src) | head",
        "bash -c 'pnpm test | tail'",
        "bash -c 'pnpm test' | tail",
        "pnpm test <<EOF | tail\nyes\nEOF",
    ],
)
def test_a_pipe_hides_the_status(script):
    assert bash(script) == ("pnpm test", True)


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("go test ./...", "go test"),
        ("git -C status --no-pager diff", "git diff"),
        ("kubectl -n shop get pods", "kubectl get"),
        ("uv run --with rich python3.12 -m pytest tests", "pytest"),
        ("uv sync", "uv sync"),
        ("pnpm exec tsc --noEmit", "tsc"),
        ("npm run build", "npm run build"),
        ("npm run test", "npm test"),
        ("pnpm test:e2e", "pnpm test:e2e"),
        ("bash scripts/deploy.sh", "deploy.sh"),
        ("find . -name '*.py' | xargs -n 1 ruff check", "ruff check"),
        ("cd src && ls -la && cat a.py", "ls"),
        ("sleep 2", "sleep"),
        ("", None),
        ("# nothing", None),
        ("$TOOL run", None),
    ],
)
def test_names_the_first_program_that_is_no_viewer(script, name):
    assert bash(script)[0] == name


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("/home/ann/private/tool hunter", "tool"),
        ("echo hunter", "echo"),
        ("kubectl --token hunter get pods", "kubectl get"),
        ("make private/target", "make"),
        ("python private.py", "python"),
        ("python - <<EOF\nimport private\nEOF", "python"),
        ("cat <<EOF\nprivate words, never closed", "cat"),
        ('echo "$(cat <<\'EOF\'\nsay "hi\nprivate words\nEOF\n)"', "echo"),
        ("echo 'never closed; private words", "echo"),
        ("echo $((1 + 2)) private words", "echo"),
        ("case $a in private) ls;; esac", None),
        ("TOKEN=hunter", None),
        ("AKIA" + "IOSFODNNEXAMPLE7", None),
        ("ghp_" + "a1b2c3" * 6, None),
    ],
)
def test_arguments_stay_out(script, name):
    assert bash(script)[0] == name


@pytest.mark.parametrize(
    ("tool", "args", "described"),
    [
        ("shell", {"command": ["bash", "-lc", "go test | head"]}, ("go test", True)),
        ("local_shell", {"command": ["git", "commit", "-m", "a | b"]}, ("git commit", False)),
        ("exec_command", {"cmd": "cargo +nightly build"}, ("cargo build", False)),
        ("exec", "make test", ("make test", False)),
        ("Skill", {"skill": "plugin:test-list", "args": "private"}, ("plugin:test-list", None)),
        ("SlashCommand", {"command": "/review private"}, ("review", None)),
        ("Task", {"subagent_type": "Explore", "prompt": "private"}, ("Explore", None)),
        ("Agent", {"description": "private"}, (None, None)),
        ("Read", {"command": "ls"}, (None, None)),
        ("Bash", {"command": 7}, (None, None)),
        ("Bash", None, (None, None)),
    ],
)
def test_tools(tool, args, described):
    assert describe(tool, args) == described


PIECES = [*"'\"`\\|&;(){}<>$#= \n", "<<", "$(", "bash -c ", "env ", "npm run ", "ls", "a/b", "do "]


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("git fetch && git rebase origin/main", "git fetch + git rebase"),
        ("cd app && make; go test ./... | xargs echo; ls", "make + go test"),
        ("go test ./a && go test ./b && echo done", "go test"),
        ("go build && grep -c x log", "go build + grep"),
        ("git add . && git commit && git pull && git push", "git add + git commit + more"),
    ],
)
def test_a_chain_is_named_by_all_that_may_have_failed(script, name):
    assert bash(script)[0] == name


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_a_short_name_or_none(script):
    name = bash(script)[0] or ""
    assert len(name.split(" + ")) <= 3
    assert all(len(part.split()) <= 3 for part in name.split(" + "))
    assert not set(name) & set("/'\"$=")


@pytest.mark.parametrize("piece", ["$(", '"', "(", "<<a ", "a=$(", "npm run ", "env ", "bash -c "])
def test_endless_nesting_is_no_error(piece):
    assert bash("make test; " + piece * 20_000)[0].startswith("make test")
    assert len(bash(piece * 20_000)[0] or "") < 20
