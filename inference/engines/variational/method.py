"""Which of the papers' methods the settings ask for, and whether the prior suits it."""

from dataclasses import dataclass

from biols.errors import InputError
from biols.prior_knowledge import Knowledge
from biols.settings import PriorSettings, VariationalSettings


@dataclass(frozen=True)
class Method:
    graph: str
    """algorithm4, dpm_dag or dp_dag."""
    sampled: bool
    """Whether hidden latents are drawn from the SCM and decoded, or else read from the readout beforehand."""


def choose_method(settings: VariationalSettings, prior: PriorSettings, knowledge: Knowledge, carried: bool) -> Method:
    """`carried`: an earlier posterior has joined the prior."""
    d = len(knowledge.precedes)
    has_order = knowledge.precedes.sum() == d * (d - 1) // 2
    has_edges = bool(prior.edges) or carried
    is_linear = settings.mechanisms == "linear"
    graph = settings.method
    if graph == "auto":
        graph = "algorithm4" if has_order and is_linear and not has_edges else "dpm_dag"
    sampled = graph == "algorithm4" if settings.latents == "auto" else settings.latents == "sampled"

    is_thesis = graph == "algorithm4"
    conflicts = {
        'method = "algorithm4" needs every variable in prior.fixed_order': is_thesis and not has_order,
        'method = "algorithm4" has no place for prior.edges or prior.from; "dpm_dag" has': is_thesis and has_edges,
        'method = "dp_dag" has no place for prior.order; "dpm_dag" has': graph == "dp_dag" and prior.order,
        'mechanisms = "mlp" goes with neither method = "algorithm4" nor latents = "sampled"': (
            not is_linear and (is_thesis or sampled)
        ),
    }
    for message, applies in conflicts.items():
        if applies:
            raise InputError(f"posterior.variational.{message}.")
    if prior.sparsity != "erdos_renyi":
        raise InputError(f'prior.sparsity = "{prior.sparsity}" needs posterior.kind = "collapsed".')
    return Method(graph, sampled)
