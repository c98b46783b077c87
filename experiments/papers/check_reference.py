"""SHD of the variational posterior on the linear file made by the thesis author's own generator."""

import argparse
from pathlib import Path

import numpy as np
from measuring import fresh_seeds

from biols.dataset import Dataset, default_names
from biols.inference import fit
from biols.metrics import shd
from biols.scm import SCM
from biols.settings import PosteriorSettings, PriorSettings, VariationalSettings

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds reference/")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    path = options.data / "reference/linear_d5_er1_seed0.npz"
    rows, known = np.load(path), np.load(path.with_suffix(".truth.npz"))
    truth = SCM(default_names(5), known["weights"], np.ones(5), np.zeros(5))
    variants = {
        "order learned": (VariationalSettings(), ()),
        "order learned, latents sampled": (VariationalSettings(latents="sampled"), ()),
        "order given (Algorithm 4)": (VariationalSettings(), tuple(truth.names[node] for node in truth.order)),
    }
    data = Dataset.of(rows["x"], rows["values"])
    for label, (variational, order) in variants.items():
        settings = PosteriorSettings(kind="variational", variational=variational)
        prior = PriorSettings(fixed_order=order)
        fits = (fit(data, settings=settings, prior=prior, seed=seed) for seed in fresh_seeds(options.seeds))
        print(f"{label}: SHD {[shd(each.edge_probabilities() > 0.5, truth.weights) for each in fits]}", flush=True)
