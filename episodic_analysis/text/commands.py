"""What a tool call ran, as in `go test`.

The name is cached and shown, so it holds a program and a subcommand, never an argument.
"""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Any

from episodic_analysis.text.shell import Statement, statements, unquoted


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SHELL_TOOLS = _set("""bash sh shell powershell terminal exec container.exec exec_command
    shell_command local_shell run_command run_shell run_shell_command run_terminal_cmd
    run_terminal_command run_in_terminal execute_bash execute_command bash_tool""")
# Tools that run something named, and the arguments that can hold its name.
_NAMED_BY = {
    "skill": ("skill", "command", "name"),
    "slashcommand": ("command",),
    "task": ("subagent_type",),
    "agent": ("subagent_type",),
    "spawn_agent": ("agent_type",),
}
_SHELLS = _set("bash sh zsh dash ksh fish pwsh powershell")
_SYNTAX = _set("for select case esac function in")
_SET_UP = _set("""cd pushd popd export unset set source . echo printf true false : test [ [[ sleep
    read local declare exit return break continue wait trap shopt ulimit umask nvm""")
_VIEWERS = _set("""cat head tail less more nl sed awk grep egrep rg ag ls tree find fd wc sort uniq
    cut tr tee jq yq column pwd which type file stat du diff date basename dirname realpath seq
    yes""")
# Programs that run another, each with those of its options that take a value.
_WRAPPERS = {
    name: _set(options)
    for names, options in {
        "time,nohup,exec,command,builtin,corepack,setsid,stdbuf,xvfb-run": "",
        "env": "-u -C --unset --chdir",
        "sudo": "-u -g -p -D --user --group",
        "timeout,gtimeout": "-s -k --signal --kill-after",
        "nice": "-n",
        "xargs": "-I -n -P -L -d -a",
        "npx,pnpx,bunx,npm exec,pnpm exec,pnpm dlx,yarn exec,yarn dlx": "-p --package",
        "uv run,uvx": """-p -w --python --with --with-requirements --with-editable --from --extra
            --group --project --directory --package --env-file --index --index-url""",
        "poetry run,pipenv run,pdm run,hatch run,pipx run,bundle exec,mise exec": "",
        "conda run,micromamba run": "-n -p --name --prefix",
    }.items()
    for name in names.split(",")
}
_SCRIPT_RUNNERS = _set("npm pnpm yarn bun")
# Any plain word straight after one of these is a subcommand. After another program, or after an
# option, it could be anything, so it must be a usual subcommand.
_HAVE_SUBCOMMANDS = _SCRIPT_RUNNERS | _set("""git gh glab go cargo rustup make just mise uv pip
    poetry pdm hatch conda docker podman docker-compose kubectl helm terraform aws gcloud az brew
    apt apt-get dotnet mvn mvnw gradle gradlew bazel swift mix rake rails bundle composer
    systemctl""")
_USUAL_SUBCOMMANDS = _set("""add api apply branch build check checkout clean clone commit compose
    create delete deploy describe dev diff exec fetch fmt format generate get grep init install
    issue label lint list log logs merge migrate pr pull push release repo run search serve show
    start status stop sync test typecheck update view workflow""")
_TAKE_A_VALUE = _set("-C -c -F -R -n --filter --dir --prefix --cwd --namespace --context --repo")
_NO_SUBCOMMANDS = _set("mkdir rmdir rm cp mv ln touch chmod pytest python node") | _VIEWERS

_ASSIGNMENT = re.compile(r"""\w+\+?=(?:"?\$\((.*))?""", re.DOTALL)
# Many digits or capitals make an id or a key, not a name.
_NAME = re.compile(r"(?!(?:\D*+\d){5}|[A-Z\d]{12})[A-Za-z_][\w.+:-]{0,39}", re.ASCII)
_SUBCOMMAND = re.compile(r"[a-z][a-z:_-]{0,23}(?:\d[a-z:_-]{0,12})?")
_VERSIONED = re.compile(r"(python|pip)[\d.]+")
_CHECKS = _set("grep egrep rg ag diff")  # they only display, but often exit with 1
_AND = " + "
_MAX_CHAINED = 3
_MAX_DEPTH = 4
_MAX_CACHED_CHARACTERS = 500


class _Rank(IntEnum):
    """How much a statement shows of its script's purpose."""

    NOTHING = 0
    SET_UP = 1
    VIEWER = 2
    CAPTURED = 3  # run for its output, as in `root=$(git rev-parse --show-toplevel)`
    PROGRAM = 4


_Found = tuple[_Rank, str | None, bool]
_NOTHING: _Found = (_Rank.NOTHING, None, False)


def describe(tool: str, args: Any) -> tuple[str | None, bool | None]:
    """Return what a call ran, and whether a pipe hid its exit status.

    >>> describe("Bash", {"command": "cd app && CI=1 npx vitest run 2>&1 | tail -5"})
    ('vitest run', True)
    >>> describe("Bash", {"command": "git fetch && git rebase origin/main"})
    ('git fetch + git rebase', False)
    >>> describe("Skill", {"skill": "test-list"})
    ('test-list', None)
    >>> describe("Read", {"file_path": "a.py"})
    (None, None)
    """
    tool = tool.lower()
    if tool in _SHELL_TOOLS:
        script = (args.get("command") or args.get("cmd")) if isinstance(args, dict) else args
        if isinstance(script, str):
            short = len(script) <= _MAX_CACHED_CHARACTERS
            return (_cached_script if short else _script)(script, 0)[1:]
        if isinstance(script, list) and all(isinstance(word, str) for word in script):
            return _statement(Statement(script), 0)[1:]
    elif tool in _NAMED_BY and isinstance(args, dict):
        for key in _NAMED_BY[tool]:
            if isinstance(value := args.get(key), str):
                name = value.lstrip("/").partition(" ")[0]
                return (name if _NAME.fullmatch(name) else None), None
    return None, None


def describe_logged(command: str) -> tuple[str | None, bool | None]:
    """Describe a logged `command`: a whole command line, or a name that `describe` gave earlier.

    >>> describe_logged("git fetch + git rebase + more")
    ('git fetch + git rebase + more', False)
    >>> describe_logged("expr 1 + 2")
    ('expr', False)
    """
    names = command.split(_AND)
    if len(names) > 1 and all(describe("bash", name)[0] == name for name in names):
        return command, False
    return describe("bash", command)


def _script(script: str, depth: int) -> _Found:
    """Name the script by its best statement. If more work follows a program, name that too.

    The exit status may be that of any of them, so a failure must not be put on the first.
    """
    best, pipes_fail, reads_a_pipe = _NOTHING, False, False
    later: list[str] = []
    for statement in statements(script) if depth < _MAX_DEPTH else ():
        if statement.words[0] == "set" and "pipefail" in statement.words:
            pipes_fail = "+o" not in statement.words
        rank, name, piped = _statement(statement, depth)
        if rank > best[0]:
            best = rank, name, piped and not pipes_fail
        elif best[0] is _Rank.PROGRAM and name and not reads_a_pipe and _can_fail(rank, name):
            later += name.split(_AND)
            best = best[0], best[1], best[2] or (piped and not pipes_fail)
        reads_a_pipe = statement.piped
    if not later:
        return best
    names = list(dict.fromkeys([*str(best[1]).split(_AND), *later]))
    if len(names) > _MAX_CHAINED:
        names[_MAX_CHAINED - 1 :] = ["more"]
    return best[0], _AND.join(names), best[2]


def _can_fail(rank: _Rank, name: str) -> bool:
    return rank is _Rank.PROGRAM or name in _CHECKS


_cached_script = lru_cache(maxsize=4096)(_script)


def _statement(statement: Statement, depth: int) -> _Found:
    rest = statement.words[::-1]  # the next word is the last
    found = _NOTHING
    while rest:
        word = rest.pop()
        if "=" in word and (assignment := _ASSIGNMENT.match(word)):
            if assignment[1]:
                rank, name, piped = _script(assignment[1].rstrip('")'), depth + 1)
                found = min(rank, _Rank.CAPTURED), name, piped
            continue
        program = _program(word)
        if program in _SET_UP:
            return _Rank.SET_UP, program, statement.piped
        if not program or program in _SYNTAX:
            break
        if program in _VIEWERS:
            return _Rank.VIEWER, program, statement.piped
        found = _Rank.PROGRAM, program, statement.piped
        if program == "command" and rest[-1:] in (["-v"], ["-V"]):
            return _Rank.VIEWER, program, statement.piped
        if program in _SHELLS:
            options = _drop_options(rest, _set("-o -euo -eo"))
            if rest and any(o[1:2] != "-" and "c" in o.lower() for o in options):
                rank, name, piped = _script(unquoted(rest[-1]), depth + 1)
                return rank, name, statement.piped or (piped and "pipefail" not in options)
            if "-s" in options:
                break
        elif program == "python":
            if "-m" not in _drop_options(rest, _set("-W -X")):
                break
        elif program in _WRAPPERS:
            _drop_options(rest, _WRAPPERS[program])
        else:
            name = _with_subcommand(program, rest)
            found = _Rank.PROGRAM, name, statement.piped
            if name not in _WRAPPERS:
                break
            _drop_options(rest, _WRAPPERS[name])
    return found


@lru_cache(maxsize=1024)
def _program(word: str) -> str | None:
    """A program's own name: no folder, version or `.exe`. None if the word is no name."""
    name = unquoted(word).rpartition("/")[2].rpartition("\\")[2]
    name = name.partition("@")[0].removesuffix(".exe")
    if versioned := _VERSIONED.fullmatch(name):
        return versioned[1]
    return name if name in _SET_UP or _NAME.fullmatch(name) else None


def _drop_options(rest: list[str], take_a_value: frozenset[str]) -> list[str]:
    """Remove and return a wrapper's options, their values, and numbers such as a time limit."""
    dropped: list[str] = []
    while rest and (rest[-1][:1] in "-0123456789" or (dropped and dropped[-1] in take_a_value)):
        dropped.append(rest.pop())
    return dropped


def _with_subcommand(program: str, rest: list[str]) -> str:
    """Name a program with its subcommand, removing the words up to that."""
    known = program in _HAVE_SUBCOMMANDS
    previous = ""
    while rest and program not in _NO_SUBCOMMANDS:
        word = unquoted(rest.pop())
        maybe_a_value = previous[:1] == "-" and "=" not in previous
        if known and (word[:1] in "-+" or "=" in word or previous in _TAKE_A_VALUE):
            previous = "" if previous in _TAKE_A_VALUE else word
        elif word in ("run", "run-script") and program in _SCRIPT_RUNNERS:
            name = _with_subcommand(program, rest)
            # Only npm needs `run`, and not for these.
            short = program != "npm" or name in ("npm test", "npm start")
            return name if short else name.replace("npm", "npm run", 1)
        elif word in _USUAL_SUBCOMMANDS or (
            known and not maybe_a_value and _SUBCOMMAND.fullmatch(word)
        ):
            return f"{program} {word}"
        elif maybe_a_value:
            previous = ""
        else:
            break
    return program
