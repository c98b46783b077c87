import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "experiments/papers"))  # as when one of its scripts is run
