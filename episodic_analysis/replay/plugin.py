from episodic_analysis.testing.plugin import golden_run as golden_run
from episodic_analysis.testing.plugin import pytest_addoption as pytest_addoption
