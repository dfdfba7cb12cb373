"""How the simulated agent works through a ticket, and how each story changes that."""

from dataclasses import dataclass, field
from typing import Any

from episodic_analysis.simulation.session import Session, Stop
from episodic_analysis.simulation.settings import Story

OVERSIZED_FILE = "src/generated/schema.ts"
_FAILURES = (
    "AssertionError: expected {n}.00, got {n}.01",
    "TypeError: Cannot read properties of undefined (reading 'currency')",
    "Error: snapshot 'summary {n}' does not match",
)


@dataclass
class Agent:
    session: Session
    ticket: str
    function: str
    story: Story | None
    stuck_in: str | None  # the phase in which it keeps reading until the money runs out
    flawed: bool  # its change never passes the tests
    extra_reads: int
    flags: dict[str, bool] = field(init=False)

    @property
    def path(self) -> str:
        return f"src/{self.ticket.split('-')[0].lower()}/{self.function}.ts"

    def solve(self) -> str:
        """Return the final output, or raise `Stop`."""
        episode, leaked = self.session.episode, self.story == "leaked_flag"
        self.flags = {"force_draft": leaked, "block_pr_creation": False}
        if not leaked:
            episode.record("policy_flags_reset")
        episode.user_message(f"Resolve {self.ticket}.")
        for work in (self.refine, self.execute, self.validate, self.review, self.learn):
            with self.session.phase(work.__name__):
                work()
        if self.flags["block_pr_creation"]:
            return f"Fixed {self.function}; policy blocked the pull request."
        return f"Opened a {'draft' if self.flags['force_draft'] else 'ready'} pull request."

    def refine(self) -> None:
        text = f"{self.function} rounds twice."
        self.session.use("Start from the ticket.", "read_ticket", {"id": self.ticket}, text)
        self._search(self.function)
        self._read_until_stopped("refine")

    def execute(self) -> None:
        session = self.session
        self._search(f"import {self.function}")
        reads = session.random.randint(1, 2) + self.extra_reads
        if self.story == "long_success":
            reads += 30
        # With this many, the edit that sets the flag falls on turn 14.
        for number in range(7 if self.story == "forced_draft" else reads):
            self._read(self.path.replace(self.function, f"part{number}") if number else self.path)
        self._read_until_stopped("execute")
        if self.story == "loop":
            for _ in range(12):
                self._search("legacyRounding", found="No matches.")
        self._edit("round once")

    def validate(self) -> None:
        session, random = self.session, self.session.random
        failure = random.choices(_FAILURES, (3, 2, 1))[0].format(n=random.randint(10, 400))
        if self.story == "cost_outlier":
            session.compact_at = 195_000
            for part in range(8):
                self._read(f"build/test-output-{part}.log", tokens=130_000 if part == 0 else 1500)
        if self.flawed:
            self._test(failure)
            self._edit("round the total")
            self._test(failure)
            session.think("The same test still fails.", "I could not make the tests pass.")
            raise Stop
        if self.story == "forced_draft":
            self._test(failure)
            self._read(self.path.replace(".ts", ".test.ts"))
            self._blast_radius(self._edit("change the signature"), 12)
        elif session.chance(0.2):
            self._test(failure)
            step = self._edit("handle the empty case")
            if session.chance(0.25):
                self._blast_radius(step, random.randint(8, 20))
        step = self._test()
        if self.story == "leaked_flag" or session.chance(0.03):
            self._flag("block_pr_creation", "set", "coverage_gate", "coverage fell below 80%", step)
            if self.story == "leaked_flag" or session.chance(0.5):
                step = self._edit("add a test")
                self._flag(
                    "block_pr_creation", "cleared", "coverage_gate", "coverage is back", step
                )

    def review(self) -> None:
        session = self.session
        command = session.random.choice(["git diff main", "npx eslint src | tail", "npx tsc"])
        session.use("Check the change.", "shell", {"command": command}, "Nothing to report.")
        if session.chance(0.02):
            session.episode.record("evaluation", success=False, reasoning="Goes beyond the ticket.")
            raise Stop
        if not self.flags["block_pr_creation"]:
            args = {"title": f"Fix {self.ticket}", "draft": self.flags["force_draft"]}
            session.use("The change is ready.", "open_pull_request", args, "Opened.")

    def learn(self) -> None:
        self.session.think("Note what helped.", f"Round once, in {self.function}.")

    def _read_until_stopped(self, phase: str) -> None:
        part = 0
        while self.stuck_in == phase:
            part, self.session.compact_at = part + 1, 160_000
            args = {"path": OVERSIZED_FILE, "page": part}
            tokens = self.session.around(25_000, 0.1)
            self.session.use("Read it first.", "read_file", args, "export ...", tokens)

    def _search(self, query: str, found: str = "") -> None:
        self.session.use("Find the code.", "search_code", {"query": query}, found or self.path)

    def _read(self, path: str, tokens: int = 0) -> None:
        self.session.use("Read it first.", "read_file", {"path": path}, "export ...", tokens)

    def _edit(self, change: str) -> int | None:
        args = {"path": self.path, "change": change}
        return self.session.use(f"Try this: {change}.", "edit_file", args, "Edited.")

    def _test(self, failure: str = "") -> int | None:
        args, result = {"path": self.path}, failure or "All tests pass."
        return self.session.use("See if it works.", "run_tests", args, result, fails=failure)

    def _blast_radius(self, step: int | None, consumers: int) -> None:
        reason = f"{self.function} has {consumers} direct consumers"
        self._flag("force_draft", "set", "blast_radius", reason, step)

    def _flag(self, flag: str, action: str, set_by: str, reason: str, step: int | None) -> None:
        self.flags[flag] = action == "set"
        change: dict[str, Any] = {
            "flag": flag,
            "action": action,
            "set_by": set_by,
            "reason": reason,
        }
        self.session.episode.record(
            "policy_flags_snapshot", mutation=change, snapshot=self.flags, trigger_step=step
        )
