"""Chat messages: a record is one run, held as a list of messages."""

from episodic_analysis.formats.chat.records import READER

__all__ = ["READER"]
