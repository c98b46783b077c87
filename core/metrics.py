"""Scores of an estimate against a known truth. Matrices are `(d, d)`, and their diagonals are ignored."""

import numpy as np


def shd(adjacency: np.ndarray, true_adjacency: np.ndarray) -> int:
    """Structural Hamming distance: the pairs of variables joined differently. A reversed edge costs 1."""
    differs = (adjacency != 0) != (true_adjacency != 0)
    return int(np.triu(differs | differs.T, 1).sum())


def expected_shd(probabilities: np.ndarray, true_adjacency: np.ndarray) -> float:
    """The mean `shd` of graphs with these edge probabilities.

    A pair is unjoined, joined one way or the other, or joined both ways, and costs 1 unless its state is the true one.
    The chance of both ways is taken as `max(0, p_ij + p_ji - 1)`, which is exact for acyclic graphs.
    """
    pairs = np.triu_indices(len(probabilities), 1)
    forward, backward = probabilities[pairs].astype(np.float64), probabilities.T[pairs].astype(np.float64)
    both = np.maximum(forward + backward - 1, 0)
    chances = [1 - forward - backward + both, forward - both, backward - both, both]
    true_state = (true_adjacency[pairs] != 0) + 2 * (true_adjacency.T[pairs] != 0)
    return float((1 - np.choose(true_state, chances)).sum())


def auroc(probabilities: np.ndarray, true_adjacency: np.ndarray) -> float:
    """The area under the ROC curve over all ordered pairs, ties counting half; NaN if none or all are true edges."""
    from sklearn.metrics import auc, roc_curve  # slow to import; `roc_auc_score` takes three times as long a call

    is_edge = _off_diagonal(true_adjacency) != 0
    if is_edge.all() or not is_edge.any():
        return float("nan")
    false_rate, true_rate, _ = roc_curve(is_edge, _off_diagonal(probabilities))
    return float(auc(false_rate, true_rate))


def auprc(probabilities: np.ndarray, true_adjacency: np.ndarray) -> float:
    """Average precision over all ordered pairs; NaN if there is no true edge."""
    from sklearn.metrics import average_precision_score

    is_edge = _off_diagonal(true_adjacency) != 0
    return float(average_precision_score(is_edge, _off_diagonal(probabilities))) if is_edge.any() else float("nan")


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


def _unit_columns(z: np.ndarray) -> np.ndarray:
    centred = z - z.mean(axis=0, dtype=np.float64)
    length = np.linalg.norm(centred, axis=0)
    return np.divide(centred, length, out=np.zeros_like(centred), where=length > 0)
