"""Moved to `selection.totals`."""

from episodic_analysis.selection.totals import nothing_selected as nothing_selected
