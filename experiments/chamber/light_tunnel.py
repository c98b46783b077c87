"""The light tunnel of the `causalchamber` package (Gamella, Peters and Bühlmann, 2025; MIT), as an environment.

The tunnel's five inputs do not act on each other, so a random linear SCM drives them here. What is read out comes
from the package's physical model of the sensors, which works offline.
"""

import numpy as np
import pandas as pd
from causalchamber.simulators.lt import Deterministic

from biols.design import Limits
from biols.environments import Environment, EnvironmentSettings, make_environment
from biols.scm import SCM

CALIBRATION = {  # from the package's tutorial
    "S": np.array([[4.34165202, 2.8594438, 1.91565691], [0.89410569, 1.58679242, 2.68477163]]),
    "d1": 0.1,
    "d2": 0.17,
    "d3": 0.25,
    "Ts": np.array([0.42685688, 0.41231782, 0.46652526]),
    "Tp": np.array([0.2909342, 0.29624314, 0.30526271]),
    "Tc": np.array([0.00431032, 0.01447611, 0.02041075]),
    "Q": np.array([0.12834946, 0.12870338, 0.13078523]),
    "C0": 58.13307318503893,
    "A": 1.42261211,
    "a1": 506.8049747171294,
    "a2": 510.98343062774353,
}
SENSOR_SETTINGS = {"diode_ir": 2, "diode_vis": 1, "t_ir": 3, "t_vis": 3}
FIXED_INPUTS = {f"{key}_{sensor}": value for key, value in SENSOR_SETTINGS.items() for sensor in (1, 2, 3)}
FIXED_INPUTS |= {"v_c": 5, "v_angle_1": 5, "v_angle_2": 5}


class LightTunnel(Environment):
    """Three LEDs and two polarizers behind nine sensors. `noise` is each sensor's, as a share of its span."""

    names = ("red", "green", "blue", "pol_1", "pol_2")
    limits = (Limits(0, 255, step=1),) * 3 + (Limits(-90, 90, step=0.1),) * 2
    columns = tuple(Deterministic.outputs_names)

    def __init__(self, seed: int, noise: float = 0.0) -> None:
        self.tunnel = Deterministic(**CALIBRATION)
        self.low, self.high = np.array([(limits.low, limits.high) for limits in self.limits]).T
        self.truth = self._drive(seed)
        self.sensor_noise = noise * np.ptp(self._sense(np.array([self.low, self.high])), axis=0)

    def query(self, values: np.ndarray, seed: int) -> np.ndarray:
        return self.observe(values, seed)[0]

    def observe(self, values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        z = self.truth.sample(values, rng)
        x = self._sense(np.clip(z, self.low, self.high))
        return x + self.sensor_noise * rng.standard_normal(x.shape), z

    def _drive(self, seed: int) -> SCM:
        """An ER-1 model in the inputs' units, resting at the middle of each range."""
        settings = EnvironmentSettings(kind="identity", nodes=5, weights=(0.3, 0.8), noise=(0.08, 0.16))
        unit = make_environment(settings, seed=seed).truth
        middle, half_width = (self.low + self.high) / 2, (self.high - self.low) / 2
        weights = unit.weights * half_width / half_width[:, None]
        return SCM(self.names, weights, unit.noise * half_width, middle - middle @ weights)

    def _sense(self, z: np.ndarray) -> np.ndarray:
        inputs = pd.DataFrame(z, columns=self.names).assign(**FIXED_INPUTS)
        return np.stack(self.tunnel.simulate_from_inputs(inputs), axis=1)
