"""Chat messages: a record is one run, held as a list of messages."""
