"""Store a small campaign in today's format, for later releases to open: `python tests/agent/stored/make.py`.

Run it when the format's number rises. The folder of a released format must never change.
"""

import runpy
import shutil
from pathlib import Path

from biols.agent import Campaign
from biols.agent.record import FORMAT

HERE = Path(__file__).parent
measure = runpy.run_path(str(HERE.parent / "conftest.py"))["instrument"]
folder = HERE / f"format{FORMAT}"
shutil.rmtree(folder, ignore_errors=True)

design = {"variables": ["a", "b", "c"], "range": [-5, 5], "samples": 30, "variable": {"b": {"step": 0.5, "cost": 1}}}
config = {
    "design": design,
    "acquisition": {"kind": "cover"},
    "posterior": {"chains": 4},
    "tracking": {"enabled": False},
}
campaign = Campaign.create(folder, config)
for seed in range(4):
    experiment = campaign.ask()
    campaign.tell(experiment.id, measure(experiment.values, seed))
campaign.withdraw(experiment.id)
campaign.ask()
