"""What a run remembers of its model requests, to tell what is new in the next one."""

from dataclasses import dataclass, field
from typing import Any

from episodic_analysis.recording.apis.prompt_history import History
from episodic_analysis.recording.fields import Fields
from episodic_analysis.recording.tools.requested import RequestedCalls


@dataclass(eq=False)
class Conversation:
    history: History = field(default_factory=History)
    requested: RequestedCalls = field(default_factory=RequestedCalls)
    # The unfinished HTTP exchanges, oldest first. A run shares this with its subagents.
    in_flight: dict[Any, None] = field(default_factory=dict)
    attempts: dict[int, int] = field(default_factory=dict)  # of each request that has failed
    invalid_calls: set[int] = field(default_factory=set)  # steps that don't fit the tool's schema
    user_messages: set[object] = field(default_factory=set)  # those that requests have shown
    has_user_message: bool = False  # the agent itself recorded one since the last request

    def own_exchanges(self) -> list[Any]:
        return [each for each in list(self.in_flight) if each.conversation is self]

    def claim(self, line: Fields, next_turn: int) -> None:
        """Match a call to the request for it, which a reply that is still streaming may hold."""
        if not (self.requested.open or self.in_flight):
            return
        tool, hashed = str(line.get("tool")), line.get("args_hash")
        trigger = line.get("trigger_step")
        if request := self.requested.claim(tool, hashed, trigger):
            if request.problem == "invalid_arguments":
                self.invalid_calls.add(line["step_index"])
            return
        for exchange in self.own_exchanges():
            if exchange.chunks and exchange.trigger_step == trigger:
                self.requested.claim_later(tool, hashed, trigger)
                exchange.turn = line["turn"] = exchange.turn or next_turn
                return
