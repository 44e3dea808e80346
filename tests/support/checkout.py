"""The places in the repository that tests read."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
WHEELS = ROOT / os.environ.get("WHEELS", "dist")
