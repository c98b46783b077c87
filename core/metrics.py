"""Scores of an estimate against a known truth. Matrices are `(d, d)`, and their diagonals are ignored."""

import numpy as np


def shd(adjacency: np.ndarray, true_adjacency: np.ndarray) -> int:
    """Structural Hamming distance: the pairs of variables joined differently. A reversed edge costs 1."""
    differs = (adjacency != 0) != (true_adjacency != 0)
    return int(np.triu(differs | differs.T, 1).sum())


def expected_shd(probabilities: np.ndarray, true_adjacency: np.ndarray) -> float:
    """The mean `shd` of DAGs with these edge probabilities. A reversed edge costs 1.

    A true edge is wrong with probability `1 - p_ij`, and a pair with no edge with probability `p_ij + p_ji`.
    """
    edges = true_adjacency != 0
    unjoined = ~(edges | edges.T | np.eye(len(edges), dtype=bool))
    return float((1 - probabilities[edges]).sum() + probabilities[unjoined].sum())


def auroc(probabilities: np.ndarray, true_adjacency: np.ndarray) -> float:
    """The area under the ROC curve over all ordered pairs, ties counting half; NaN if there is no true edge."""
    right, wrong = _counts_by_threshold(probabilities, true_adjacency)
    return float(np.trapezoid(right, wrong) / (right[-1] * wrong[-1])) if right[-1] else float("nan")


def auprc(probabilities: np.ndarray, true_adjacency: np.ndarray) -> float:
    """Average precision over all ordered pairs; NaN if there is no true edge."""
    right, wrong = _counts_by_threshold(probabilities, true_adjacency)
    precision = right[1:] / (right + wrong)[1:]
    return float(np.diff(right) @ precision / right[-1]) if right[-1] else float("nan")


def weight_mse(mean_weights: np.ndarray, true_weights: np.ndarray) -> float:
    """The mean squared error over all ordered pairs; an absent edge has weight zero."""
    return float(np.mean(_off_diagonal(mean_weights - true_weights) ** 2))


def mcc(z: np.ndarray, true_z: np.ndarray) -> float:
    """Mean absolute correlation of `(n, d)` latents under their best one-to-one matching.

    A latent that is constant, or NaN because it is not identified, scores 0.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and only this needs it

    correlation = np.abs(_unit_columns(z).T @ _unit_columns(true_z))
    return float(correlation[linear_sum_assignment(correlation, maximize=True)].mean())


def _off_diagonal(matrix: np.ndarray) -> np.ndarray:
    return matrix[~np.eye(len(matrix), dtype=bool)]


def _counts_by_threshold(probabilities: np.ndarray, true_adjacency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many true and false edges are kept as the threshold falls through each distinct probability."""
    is_edge = _off_diagonal(true_adjacency) != 0
    rank = np.unique(-_off_diagonal(probabilities).astype(np.float64), return_inverse=True)[1] + 1
    return np.bincount(rank, weights=is_edge).cumsum(), np.bincount(rank, weights=~is_edge).cumsum()


def _unit_columns(z: np.ndarray) -> np.ndarray:
    centred = z - z.mean(axis=0, dtype=np.float64)
    length = np.linalg.norm(centred, axis=0)
    return np.divide(centred, length, out=np.zeros_like(centred), where=length > 0)
