import sys
from pathlib import Path

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
sys.path[:0] = [str(EXPERIMENTS / "papers"), str(EXPERIMENTS)]  # as when one of their scripts is run
