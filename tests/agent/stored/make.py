"""Store a campaign and posteriors in today's format, for later releases to open: `python tests/agent/stored/make.py`.

Run it when the format's number rises. The folder of a released format must never change.
"""

import runpy
import shutil
from pathlib import Path

import numpy as np

from biols.agent import Campaign
from biols.agent.store.record import FORMAT
from biols.environments import EnvironmentSettings, make_environment
from biols.environments.sampling import random_experiments
from biols.inference import fit
from biols.settings import PosteriorSettings, PriorSettings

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

variational = {"kind": "variational", "readout": "linear", "variational": {"steps": 20}}
for name, system, settings in [
    ("mlp", {"kind": "mlp"}, {"readout": "mlp"}),
    ("conv", {"kind": "chemistry"}, {"readout": "conv"}),
    ("gp", {"kind": "spectrometer"}, {"readout": "gp"}),
    ("encoder", {"kind": "discs", "readout_size": 16}, {"readout": "encoder"}),
    ("algorithm4", {"kind": "linear"}, variational),
    ("flaws", {"kind": "linear", "confounder": 2, "tail_degrees": 3}, {}),
]:
    world = make_environment(EnvironmentSettings(**{"nodes": 2, "readout_size": 12} | system), seed=0)
    data = random_experiments(world, sets=6, rows=60, deviation=2, seed=0)
    posterior = fit(data, settings=PosteriorSettings(chains=4, **settings), prior=PriorSettings(fixed_order=data.names))
    x, stored = data.x[:3], np.frombuffer(posterior.to_bytes(), np.uint8)
    z = posterior.latents(x)
    known = {"x": x, "z": z, "decoded": posterior.decode(z), "hidden": posterior.hidden_causes()}
    np.savez_compressed(HERE / f"format{FORMAT}-{name}.npz", posterior=stored, **known)

shutil.rmtree(folder := HERE / f"format{FORMAT}-screen", ignore_errors=True)
cells = runpy.run_path(str(HERE.parent / "test_screens.py"))["cells"](rows=30)
Campaign.fit(folder, cells, {"data": {"perturbation": "gene"}, "tracking": {"enabled": False}}, report=False)
