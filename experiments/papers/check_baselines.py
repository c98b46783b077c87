"""Does each learned baseline work on the kind of problem that its own paper uses?"""

import argparse

import numpy as np
import torch
from baselines.graph_vae import GraphVae
from cells import Cell
from jobs import Job
from measuring import FIRST_SEED
from scipy.stats import multivariate_normal

from biols.inference.randomness import seeded

ELBO_DRAWS = 30


def vae(seed: int, steps: int = 1500) -> dict[str, float]:
    """Held-out nats a row on a factor model, whose exact log-likelihood no ELBO can pass."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(3, 10)) / 2
    exact = multivariate_normal(cov=loadings.T @ loadings + 0.09 * np.eye(10), seed=rng)
    x = torch.tensor(exact.rvs(12_000), dtype=torch.float32)
    held_out = x[10_000:]
    model = GraphVae(10, 3, edges=False).fit(x[:10_000], steps)
    return {"ELBO": model.elbo(held_out.repeat(ELBO_DRAWS, 1)).mean().item(), "exact": exact.logpdf(held_out).mean()}


def graph_vae(seed: int, steps: int = 1500) -> dict[str, float]:
    """Held-out ELBO on binarised 8 x 8 digits, with five nodes of size two. The paper's edges raise it on MNIST."""
    from sklearn.datasets import load_digits

    chances = torch.tensor(load_digits().data / 16, dtype=torch.float32)[torch.randperm(1797)]
    held_out = chances[1500:].repeat(ELBO_DRAWS, 1).bernoulli()
    models = {
        name: GraphVae(64, 5, edges=edges, width=2, binary=True).fit(chances[:1500], steps)
        for name, edges in (("VAE", False), ("GraphVAE", True))
    }
    return {name: model.elbo(held_out).mean().item() for name, model in models.items()}


def ilcm(seed: int) -> dict[str, float]:
    """The paper's scaling problem: four variables, half of the edges, unit noise, a rotation, and 10,000 pairs."""
    world = {"kind": "rotation", "nodes": 4, "degree": 0.75, "noise": (1, 1), "deviation": 1, "targets": "single"}
    cells = [Cell(method, **world, sets=100, seed=seed, size="reduced") for method in ("ilcm", "ilcm_gt")]
    scores = {cell.method: Job(cell, "cpu")()["scores"] for cell in cells}
    return {f"{method} {metric}": scores[method][metric] for method in scores for metric in ("mcc", "shd")}


if __name__ == "__main__":
    checks = {check.__name__: check for check in (vae, graph_vae, ilcm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    for name in [options.only] if options.only else checks:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            with seeded(seed, torch.device("cpu")):
                figures = ", ".join(f"{key} {value:.3f}" for key, value in checks[name](seed).items())
            print(f"{name}, seed {seed}: {figures}", flush=True)
