import numpy as np
import pytest
import torch

from biols.dataset import default_names
from biols.inference.model.graphs import GraphPrior
from biols.inference.model.story import BiolsModel, Sensors
from biols.inference.posterior.conditioning import OF_ONE_EXPERIMENT, gaussian_curves
from biols.inference.randomness import Randomness
from biols.prior_knowledge import check_prior
from biols.settings import PriorSettings


def make_model(d, *, spread=1.0, mixing=None, noise=0.0, prior=None):
    """Its rows are the variables, or with `mixing` mixtures of them."""
    names, settings = default_names(d), PriorSettings(**prior or {})
    graph_prior = GraphPrior(check_prior(settings, names), settings, Randomness(0, torch.device("cpu")))
    centre, spread = torch.zeros(d).double(), torch.tensor(spread * np.ones(d))
    mixing = torch.tensor(np.eye(d) if mixing is None else mixing)
    ones, nuisance = torch.ones_like(mixing[0]), mixing[:0]
    sensors = Sensors(lambda features: features, torch.cat([mixing, 0 * ones[None]]), nuisance, noise * ones, ones)
    return BiolsModel(names, graph_prior, centre, spread, gaussian_curves(centre, spread), sensors)


def flawless_sites():
    kinds = ("loops", "bends", "hidden", "off_target", "leak", "blur")
    absent = dict.fromkeys([*(f"has_{kind}" for kind in kinds), "outlier_rate"], torch.tensor(0.0).double())
    return absent | dict.fromkeys(["tails", *OF_ONE_EXPERIMENT], torch.tensor(0))


@pytest.fixture(scope="session")
def model_of():
    return make_model


@pytest.fixture(scope="session")
def flawless():
    """Values of the sites under which nothing is wrong."""
    return flawless_sites()
