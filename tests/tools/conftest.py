"""Let the tests import the tools as running a script in tools/ would."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))
