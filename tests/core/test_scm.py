import numpy as np
import pytest

from biols.errors import InputError
from biols.scm import SCM

WEIGHTS = np.array([[0, 0, 0.0], [2, 0, 0], [-1, 0.5, 0]])


@pytest.mark.parametrize("clamped", [None, 0, 1, 2])
def test_samples_have_the_moments_of_the_cut_model(clamped):
    noise, intercept = np.array([1, 0.5, 2]), np.array([1.0, -2, 3])
    values = np.full((200_000, 3), np.nan)
    cut, deviation, mean = WEIGHTS.copy(), noise.copy(), intercept.copy()
    if clamped is not None:
        values[:, clamped] = 4
        cut[:, clamped], deviation[clamped], mean[clamped] = 0, 0, 4
    z = SCM(("a", "b", "c"), WEIGHTS, noise, intercept).sample(values, np.random.default_rng(0))
    total = np.linalg.inv(np.eye(3) - cut)
    np.testing.assert_allclose(z.mean(0), mean @ total, atol=0.02)
    np.testing.assert_allclose(np.cov(z.T), total.T @ np.diag(deviation**2) @ total, atol=0.04)


def test_the_moments_with_nothing_set():
    mean, deviation = SCM(("a", "b", "c"), WEIGHTS, np.array([1, 0.5, 2]), np.array([1, -2, 3])).moments()
    assert mean == pytest.approx([-3, -0.5, 3])
    assert deviation**2 == pytest.approx([2, 1.25, 4])  # c's two paths to a cancel


def test_a_cycle_is_named_in_the_direction_of_its_edges():
    with pytest.raises(InputError, match="cycle: a -> b -> c -> a"):
        SCM(("a", "b", "c"), np.roll(np.eye(3), 1, axis=1), np.ones(3), np.zeros(3))


def test_a_wrong_shape_is_named():
    with pytest.raises(InputError, match=r"noise must have shape \(3,\)"):
        SCM(("a", "b", "c"), WEIGHTS, np.ones(2), np.zeros(3))
