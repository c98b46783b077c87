"""PC, GES and GIES from their libraries. Each returns a partly directed graph: an open edge is in both directions."""

import numpy as np


def pc(z: np.ndarray, targets: np.ndarray) -> np.ndarray:
    from causallearn.search.ConstraintBased.PC import pc as search

    marks = search(_observational(z, targets), show_progress=False).G.graph
    joined, arrow_at_source = marks != 0, marks == 1
    return joined & (~arrow_at_source | arrow_at_source.T)


def ges(z: np.ndarray, targets: np.ndarray) -> np.ndarray:
    from ges import fit_bic

    return fit_bic(_observational(z, targets), iterate=True)[0] != 0


def gies(z: np.ndarray, targets: np.ndarray) -> np.ndarray:
    from gies import fit_bic

    sets = np.unique(targets, axis=0)
    samples = [z[(targets == chosen).all(1)] for chosen in sets]
    return fit_bic(samples, [np.flatnonzero(chosen).tolist() for chosen in sets])[0] != 0


def _observational(z: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The rows that PC and GES are made for."""
    return z[~targets.any(1)]
