"""What each entry says on its one line, and what opens below it. HTML and text share this."""

from dataclasses import dataclass, field
from typing import NamedTuple

from episodic_analysis.display.words import compact, duration, plain, plural, usd
from episodic_analysis.run.step_text import gist, one_line, readable
from episodic_analysis.run.transcript.edits import diff_of, sign_of
from episodic_analysis.run.transcript.entries import Entry, Subagent, walk

_LABELS = {
    "run_start": "Instructions",
    "user_message": "Automatic message",
    "compaction": "Context compacted",
    "cost_ceiling": "Cost ceiling hit",
    "policy_flag": "Flag",
    "usage_total": "Other usage",
    "completion": "Finished",
}
_PART_NAMES = {"args": "arguments", "stack": "stack trace"}
_PARTS = ("reasoning", "prompt", "args", "result", "reply", "output", "stack")


class Part(NamedTuple):
    name: str  # "edit" for a diff
    text: str


@dataclass(slots=True)
class Line:
    label: str
    gist: str = ""
    outcome: str = ""  # as in `tool_calls`
    detail: str = ""  # such as an exit code
    error: str = ""  # the key error line
    parts: list[Part] = field(default_factory=list)


def call_line(entry: Entry, folder: str | None) -> Line:
    """`folder` is the run's working folder, which the line leaves out of paths."""
    row = entry.row
    tool = row["tool"] or "unnamed tool"
    diff, args = diff_of(tool, entry.texts.get("args"), has_file=bool(row["target"]))
    about = gist(args) or row["target"] or row["command"] or ""
    if folder:
        about = about.removeprefix(f"cd {folder} && ").replace(f"{folder}/", "")
    line = Line(tool, one_line(about), row["outcome"] or "")
    line.parts = _parts(entry.texts | {"args": args or None})
    if diff is not None:
        signs = [sign_of(text) for text in diff.split("\n")]
        line.detail = f"+{signs.count('+')} -{signs.count('-')}"
        before_result = sum(part.name in ("reasoning", "arguments") for part in line.parts)
        line.parts.insert(before_result, Part("edit", readable(diff)))
    if row["outcome"] == "failed":
        line.error = one_line(row["message"] or row["error_type"] or "")
        if row["exit_code"]:
            line.detail = f"exit {row['exit_code']}"
    elif not row["outcome"] and not row["response_step"] and "result" not in entry.texts:
        line.detail = "no result logged"
    return line


def request_lines(entry: Entry) -> list[Line]:
    """What a request holds besides its reply."""
    lines = []
    for part in _parts({name: entry.texts.get(name) for name in ("prompt", "reasoning")})[::-1]:
        about = one_line(part.text) if part.name == "reasoning" else ""
        lines.append(Line(part.name.capitalize(), about, parts=[part]))
    return lines


def event_line(entry: Entry) -> Line:
    row, parts = entry.row, _parts(entry.texts)
    event = row["event"]
    label = _LABELS.get(event) or plain(event, 60).replace("_", " ").capitalize()
    facts = [row["flag"], row["action"], row["error_type"], row["reason"] or row["message"]]
    if event in ("phase_start", "phase_end"):
        label = f"{'Phase' if event == 'phase_start' else 'End of'} {row['phase'] or 'a phase'}"
    elif event == "user_message" and row["agent"]:
        label = "Prompt"
    elif row["tokens_saved"]:
        facts.append(f"{compact(row['tokens_saved'])} tokens freed")
    about = " · ".join(filter(None, facts)) or (parts[0].text if parts else "")
    outcome = "failed" if event == "error" else {True: "ok", False: "failed"}.get(row["success"])
    if not parts and about:
        parts = [Part("message", about)]
    return Line(label, one_line(about), outcome or "", parts=parts)


def subagent_line(subagent: Subagent) -> tuple[Line, float | None]:
    """Its line, and what its entries cost."""
    entries = list(walk(subagent.items))
    label = f"Subagent {entries[0].row['agent_type'] or plain(entries[0].row['agent'], 20)}"
    if any(entry.kind == "user" for entry in entries):  # as a fork holds
        label = "Earlier conversation"
    prompts = (e.texts.get("prompt") for e in entries if e.row["event"] == "user_message")
    calls = plural(sum(entry.kind == "call" for entry in entries), "call")
    costs = [entry.cost_usd for entry in entries if entry.cost_usd is not None]
    about = one_line(readable(next(filter(None, prompts), "")))
    return Line(label, about, detail=calls), sum(costs) if costs else None


def said(entry: Entry) -> str:
    """A person's message, or the model's reply."""
    text = entry.texts.get("prompt" if entry.kind == "user" else "reply")
    return "" if text is None else readable(text).strip()


def time_taken(entry: Entry) -> str:
    return "" if entry.row["duration_ms"] is None else duration(entry.row["duration_ms"])


def cost(entry: Entry) -> str:
    if entry.cost_usd is None:
        return "no price" if entry.row.get("context_tokens") else ""
    return usd(entry.cost_usd)


def context_size(entry: Entry) -> str:
    tokens = entry.row.get("context_tokens")
    return "" if tokens is None else compact(tokens)


def remarks(entry: Entry) -> list[str]:
    """How the step was cut short."""
    found = []
    if stop := entry.row["abnormal_stop"]:
        found.append(f"the reply did not end normally: {stop.replace('_', ' ')}")
    if entry.row["interrupted"]:
        found.append("a person stopped the agent here")
    return found


def _parts(texts: dict[str, object]) -> list[Part]:
    present = [name for name in _PARTS if texts.get(name) is not None]
    parts = [Part(_PART_NAMES.get(name, name), readable(texts[name])) for name in present]
    return [part for part in parts if part.text or part.name == "result"]
