"""The page: what goes on it, and writing it beside the graph's files."""

import logging
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import jinja2
import numpy as np
import torch

from biols.agent.loop.stopping import CampaignFinished
from biols.agent.report import style
from biols.agent.report.bends import bend_plots
from biols.agent.report.curves import learning_curves
from biols.agent.report.edges import Edge, open_edges
from biols.agent.report.effects import latent_effects
from biols.agent.report.graph import graph_figure, is_shrunken, png_of
from biols.agent.report.graphml import graphml
from biols.agent.report.labels import distinct_labels, ems
from biols.agent.report.marks import Marks
from biols.agent.report.perturbations import held_out, perturbations
from biols.agent.report.predictions import predicted_pictures, predicted_vectors
from biols.agent.report.scene import Scene
from biols.agent.results import findings, wording
from biols.agent.results.hidden_causes import merged_findings
from biols.agent.results.reportable import Reportable
from biols.agent.results.tables import RULED_OUT, SETTLED
from biols.agent.store.folder import REPORT
from biols.dataset import Dataset, evenly, numbered
from biols.files import atomic_write
from biols.findings import Kind
from biols.inference import Posterior
from biols.inference.data.covariates import adjusted
from biols.inference.data.rows import as_tensor
from biols.inference.devices import threads_for
from biols.inference.gaps import complete

_SAMPLED_ROWS, _SAMPLED_NUMBERS = 1000, 10_000_000
_LISTED_EDGES = 1000
_LISTED_ROWS, _LISTED_VALUES = 100, 2000
"""An experiment is listed up to whichever of these is more."""


def write_report(campaign: Reportable) -> None:
    """Write `report.html`, `graph.png` and `graph.graphml` in the campaign's folder. The campaign is not changed."""
    posterior, data, rounds = campaign.posterior, campaign.data, campaign.rounds
    marks = Marks.of(posterior)
    scene = Scene.of(posterior, marks)
    with style.house_style():
        graph = graph_figure(scene)
        narrow_graph, picture = graph_figure(scene, narrow=True), png_of(graph)
        figures = {
            "graph": style.svg(graph),
            "narrow_graph": style.svg(narrow_graph),
            "shrunken": {"roomy": is_shrunken(graph), "narrow": is_shrunken(narrow_graph, narrow=True)},
            "bend_plots": list(map(style.svg, bend_plots(posterior, marks))),
            "curves": list(map(style.svg, learning_curves(rounds))),
            **(_screen_views(campaign, data) if posterior.screen else _readout_views(posterior, data)),
        }
    edges, labels = open_edges(posterior), distinct_labels(posterior.names)
    page = _template().render(
        title=campaign.directory.name,
        posterior=posterior,
        names=posterior.names,
        written=datetime.now().astimezone(),
        labels=labels,
        label_ems=max(map(ems, labels)),
        edges=edges,
        marks=marks,
        scene=scene,
        findings=findings.by_kind(merged_findings(posterior)),
        probabilities=posterior.edge_probabilities().tolist(),
        causal_order=posterior.order.argsort(1).double().mean(0).argsort(stable=True).tolist(),
        rows=len(data),
        setting=partial(wording.setting, space=campaign.space),
        rounds={row["round"]: row for row in rounds},
        experiments=campaign.experiments,
        **_limits(posterior, edges),
        **figures,
        **_next_experiments(campaign),
    )
    atomic_write(campaign.directory / "graph.png", picture)
    atomic_write(campaign.directory / "graph.graphml", graphml(posterior, marks))
    atomic_write(campaign.directory / REPORT, page.encode(errors="replace"))


def _limits(posterior: Posterior, edges: list[Edge]) -> dict[str, Any]:
    """The reasons to doubt the graph, in the words that `status` uses."""
    verdicts, listed = posterior.verdicts, [edge.probability for edge in edges]
    return {
        "unknown_pairs": wording.unknown_pairs(verdicts),
        "not_identified": wording.not_identified(verdicts),
        "unlisted_doubt": wording.unlisted_doubt(listed, posterior.expected_errors()),
        "checks": wording.telling_checks(posterior.checks, verdicts),
        "why_no_checks": wording.why_no_checks(verdicts),
    }


def _screen_views(campaign: Reportable, data: Dataset) -> dict[str, Any]:
    posterior = campaign.posterior
    responses = posterior.screen and posterior.screen.responses
    if not responses:
        return {}
    errors = held_out(posterior, data, campaign.space.limits)
    return {"perturbations": perturbations(posterior), "held_out": errors, "are_counts": bool(responses.are_counts)}


def _readout_views(posterior: Posterior, data: Dataset) -> dict[str, Any]:
    if posterior.readout is None or not any(verdict.identified for verdict in posterior.verdicts):
        return {}
    if not posterior.readout.decodes:
        return {"cannot_decode": True}
    if posterior.left_out:
        data = data.take(np.delete(np.arange(len(data)), posterior.left_out))
    data = _less_covariates(data if isinstance(data.x, np.ndarray) else replace(data, x=np.asarray(data.x)))
    sample = data.take(evenly(np.arange(len(data)), int(np.clip(_SAMPLED_NUMBERS // data.x[0].size, 8, _SAMPLED_ROWS))))
    views: dict[str, Any] = {"readout_shape": data.x.shape[1:]}
    if not posterior.readout.direct:
        views["effects"] = latent_effects(posterior, sample)
    if data.x.ndim == 4:
        return views | {"trios": predicted_pictures(posterior, data, sample)}
    return views | {"scatter": list(map(style.svg, predicted_vectors(posterior, data, sample)))}


def _less_covariates(data: Dataset) -> Dataset:
    """The rows as the model saw them, and so as it predicts them. Gaps stay gaps."""
    covariates = data.covariate_design()
    if not covariates.size:
        return data
    arrays = (data.x, data.values, data.targets, numbered(data.experiment))
    x, values, targets, experiment = (as_tensor(array, torch.device("cpu")) for array in arrays)
    with threads_for(len(data.names), data.x.size):
        if data.has_gaps:
            x = complete(x, values, targets, experiment, columns=data.observed_columns(), seed=0).x
        readout = adjusted(x, torch.from_numpy(covariates), values, targets).numpy()
    return replace(data, x=np.where(np.isfinite(data.x), readout, data.x) if data.has_gaps else readout)


def _next_experiments(campaign: Reportable) -> dict[str, Any]:
    if pending := campaign.pending:
        return {"upcoming": pending, "is_pending": True}
    try:
        return {"upcoming": [campaign.preview()]}
    except CampaignFinished as reason:
        return {"finished": str(reason)}
    except Exception as error:  # a broken acquisition plug-in must not cost the user the rest of the report
        cause = f"{type(error).__name__}: {error}"
        logging.getLogger(__name__).warning("The report has no next experiment. %s", cause)
        return {"cannot_propose": cause}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        rounded=style.rounded, exact=style.exact, counted=wording.counted, first_sentence=wording.first_sentence
    )
    environment.filters.update(tally=findings.tally, subject=findings.subject)
    environment.globals.update(
        Kind=Kind,
        only_knocks=lambda experiment: bool((np.nan_to_num(experiment.values, nan=1) == 1).all()),
        RULED_OUT=RULED_OUT,
        SETTLED=SETTLED,
        LISTED_EDGES=_LISTED_EDGES,
        LISTED_ROWS=_LISTED_ROWS,
        LISTED_VALUES=_LISTED_VALUES,
    )
    return environment.get_template("report.html")
