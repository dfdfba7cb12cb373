"""Turn one trajectory's steps into events."""

import re

from episodic_analysis.formats.atif.metrics import usage_of
from episodic_analysis.formats.atif.records import Result, ResultExtra, Step, StepExtra, Trajectory
from episodic_analysis.formats.claude_code import events as claude_code
from episodic_analysis.formats.claude_code.lines import CallStatus
from episodic_analysis.formats.claude_code.outcomes import describe_error
from episodic_analysis.formats.codex import thread as codex
from episodic_analysis.formats.openai_shapes import image_chars, text_of, value_at
from episodic_analysis.formats.session import MISSING_USAGE, Session
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import Event

_NO_EXTRA, _NO_FLAGS = StepExtra(), ResultExtra()
_INTERRUPTIONS = (claude_code.INTERRUPTION, "<turn_aborted>")
_FINISHING_TOOLS = ("finish", "mark_task_complete")  # OpenHands' and Terminus's
# Terminus can log a reply as the model wrote it, with the call inside.
_TASK_COMPLETE = re.compile(r'"task_complete":\s*true|<task_complete>\s*true')
# These end a run with an answer or a finishing tool. Others log a whole turn as one step, with
# its answer beside its calls, or stop when a tool has submitted the work.
_END_WITH_ANSWER = (
    "claude-code",
    "codex",
    "copilot-cli",
    "gemini-cli",
    "opencode",
    "pi",
    "openhands",
    "terminus-2",
)
# Harbor also keeps the context that Codex sends as a user's message.
_INJECTED = (
    *claude_code.AUTOMATIC,
    *codex.AUTOMATIC,
    "<environment_context>",
    "# AGENTS.md instructions",
)


class StepReader:
    def __init__(self, session: Session, trajectory: Trajectory, subagent: str | None) -> None:
        self._session, self._trajectory, self._subagent = session, trajectory, subagent
        self._producer = trajectory.agent.name
        self._last = next((s for s in reversed(trajectory.steps) if s.source != "system"), None)
        self._working: set[str | None] = set()  # the agents whose latest step called a tool

    def read(self, prefix: str) -> None:
        """`prefix` begins each event's key, and must differ between a run's trajectories."""
        session, first = self._session, len(self._session.events)
        for number, step in enumerate(self._trajectory.steps):
            key, extra, text = f"{prefix}:{number}", step.extra or _NO_EXTRA, text_of(step.message)
            sidechain = (extra.agent_id or "subagent") if extra.is_sidechain else None
            session.agent = sidechain or self._subagent
            if step.is_copied_context:
                session.attach(len(text))
                continue
            session.ts, session.cwd = step.timestamp or session.ts, extra.cwd or session.cwd
            if step.source == "agent":
                self._read_reply(key, step, text, extra)
            elif step.source == "user":
                self._read_prompt(key, step, text)
            elif value_at(extra.context_management, "type") == "compaction":
                # The message only announces it, so the summary's size is unknown.
                compaction = session.add_compaction(key, text)
                compaction.text_chars, compaction.waited = None, False
            elif number == 0 and not session.agent:
                session.set_system_prompt(text)
            else:
                session.attach(len(text) + sum(len(text_of(r.content)) for r in step.results()))
        if self._subagent:
            for event in session.events[first:]:
                event.agent_type = self._producer

    def _read_prompt(self, key: str, step: Step, text: str) -> None:
        session = self._session
        # What arrives between a tool's result and the next request is the harness's doing.
        automatic = text.startswith(_INJECTED) or session.agent in self._working
        session.add_prompt(key, text, automatic=automatic, image_chars=image_chars(step.message))
        if text.startswith(_INTERRUPTIONS) and not session.agent:
            self._working.clear()
            session.interrupt()

    def _read_reply(self, key: str, step: Step, text: str, extra: StepExtra) -> None:
        session = self._session
        if usage := usage_of(step.metrics, self._producer):
            reply = Event("llm_call", **usage)
        else:
            reply = Event("planning", cost_gap=None if step.llm_call_count == 0 else MISSING_USAGE)
        reply.model = step.model_name or self._trajectory.agent.model_name
        reply.abnormal_stop = ABNORMAL_STOPS.get(extra.stop_reason or "")
        session.add_reply(key, reply, text, step.reasoning_content or "")
        if step.tool_calls or step.results():
            self._read_calls(key, step, reply, extra)
        else:
            self._working.discard(session.agent)
            session.finish_turn(reply)
        if self._ends_run(step, text, extra):
            session.finish_turn(session.events[-1])

    def _read_calls(self, key: str, step: Step, reply: Event, extra: StepExtra) -> None:
        session, results = self._session, step.results()
        self._working.discard(session.agent)
        call_ids = []
        for number, call in enumerate(step.tool_calls or ()):
            call_key = f"{key}:{number}"
            call_ids.append(call_id := call.tool_call_id or call_key)
            event = session.add_call(call_key, call.function_name, call_id, call.arguments, reply)
            event.untimed = True  # a step has one time for its calls and their results
            self._working.add(session.agent)
        # A result without an id follows all of the step's calls, as a terminal's screen does.
        named = {result.source_call_id for result in results}
        unanswered = [call_id for call_id in call_ids if call_id not in named]
        unnamed = len([result for result in results if not result.source_call_id])
        last_calls = iter(unanswered[-unnamed:])
        for number, result in enumerate(results):
            answered = result.source_call_id or next(last_calls, None)
            if answered and session.open_call(answered):
                self._read_result(answered, result, extra)
            elif content := text_of(result.content):
                session.add_prompt(f"{key}:result:{number}", content, automatic=True)

    def _ends_run(self, step: Step, text: str, extra: StepExtra) -> bool:
        """Whether the agent was done after this step, although the step has calls or results."""
        calls = step.tool_calls
        if calls and calls[-1].function_name in _FINISHING_TOOLS:
            return True
        if step is not self._last or self._trajectory.continued_trajectory_ref:
            return False
        if self._producer in _END_WITH_ANSWER:
            return self._producer == "terminus-2" and bool(_TASK_COMPLETE.search(text))
        return bool(step.results()) and extra.stop_reason not in ("tool_use", "tool_calls")

    def _read_result(self, call_id: str, result: Result, step: StepExtra) -> None:
        text, own = text_of(result.content), result.extra or _NO_FLAGS
        flags = (own.tool_result_is_error, own.is_error, step.tool_result_is_error)
        is_error = next((flag for flag in flags if flag is not None), None)
        if self._producer == "claude-code":  # it flags every failure
            is_error = bool(is_error)
        images = image_chars(result.content)
        event = self._session.add_result(call_id, text, is_error=is_error, image_chars=images)
        event.untimed = True
        if is_error and self._producer == "claude-code":
            describe_error(event, text, CallStatus())
