"""Install the agents, then run the tests without a network. Other arguments go to pytest."""

import argparse
import subprocess
import sys
from pathlib import Path

from conformance.install import install
from conformance.sandbox import with_loopback_only

parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
parser.add_argument("--no-install", action="store_true", help="use the versions installed before")
options, pytest_arguments = parser.parse_known_args()
if not options.no_install:
    install()
pytest = [sys.executable, "-m", "pytest", str(Path(__file__).parent), *pytest_arguments]
sys.exit(subprocess.run(with_loopback_only(pytest)).returncode)
