"""Move the sizes on `attachment` events to the events that they belong to.

A reader that reads each line alone can't do this itself. An attachment is not a step of its run.
"""

import numpy as np

from episodic_analysis.columnar import Groups, Rows, changes, either, pick, total
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.tables.events.ordering import lanes


def fold_attachments(events: Rows) -> Rows:
    """Add `attached_chars` to the agent's next request, and `text_chars` to its last compaction."""
    is_attachment = events.is_in("event", "attachment")
    if is_attachment.any():  # in a home-grown log, an event of this name is just an event
        is_attachment &= ~events.is_in(
            "source", *formats_where(lambda traits: traits.logs_run_events)
        )
    if not is_attachment.any():
        return events
    lane = lanes(events)
    forward = np.argsort(lane, kind="stable")
    for name, kind, order in (
        ("attached_chars", "llm_call", forward[::-1]),
        ("text_chars", "compaction", forward),
    ):
        latest = Groups(changes(lane[order])).latest(events.is_in("event", kind)[order])
        receiver = np.where(is_attachment[order], pick(order, latest, -1), -1)
        sizes = events.numbers(name)
        events[name] = either(total(receiver, sizes[order], len(events)), sizes)
    return events.take(np.flatnonzero(~is_attachment))
