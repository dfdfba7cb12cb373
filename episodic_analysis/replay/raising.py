from episodic_analysis.replay.errors import RecordedError as RecordedError
