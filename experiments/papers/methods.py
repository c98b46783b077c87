"""Every method, by the name that `--where method=NAME` takes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import posteriors
import rivals
from baselines import classical
from estimate import Estimate
from posteriors import Trial


class Method(NamedTuple):
    label: str
    run: Callable[[Trial], Estimate]


METHODS = {
    "default": Method("default posterior", posteriors.default),
    "algorithm4": Method("Algorithm 4", posteriors.algorithm4),
    "dpm_dag": Method("DPM-DAG", partial(posteriors.learned_order, method="dpm_dag")),
    "dp_dag": Method("DP-DAG", partial(posteriors.learned_order, method="dp_dag")),
    "blind_oracle": Method("blind oracle", posteriors.blind_oracle),
    "epochs": Method("Algorithm 4, 10,000 epochs", posteriors.timed_epochs),
    "vae": Method("VAE", partial(rivals.autoencoder, edges=False)),
    "graph_vae": Method("GraphVAE", partial(rivals.autoencoder, edges=True)),
    "ilcm": Method("ILCM", partial(rivals.ilcm, given_targets=False)),
    "ilcm_gt": Method("ILCM-GT", partial(rivals.ilcm, given_targets=True)),
    "pc": Method("PC", partial(rivals.classical, search=classical.pc)),
    "ges": Method("GES", partial(rivals.classical, search=classical.ges)),
    "gies": Method("GIES", partial(rivals.classical, search=classical.gies)),
}
