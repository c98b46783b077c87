"""The page: what goes on it, and writing it beside the graph's files."""

import logging
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from biols.agent.report import style
from biols.agent.report.curves import learning_curves
from biols.agent.report.edges import open_edges
from biols.agent.report.effects import latent_effects
from biols.agent.report.graph import graph_figure, graphml, png_of
from biols.agent.report.predictions import predicted_pictures, predicted_vectors
from biols.agent.results import RULED_OUT, SETTLED
from biols.agent.stopping import CampaignFinished
from biols.agent.store import REPORT
from biols.agent.wording import counted
from biols.dataset import Dataset, evenly
from biols.files import atomic_write
from biols.inference import Posterior

if TYPE_CHECKING:
    from biols.agent import Campaign

_SAMPLED_ROWS, _SAMPLED_NUMBERS = 1000, 10_000_000
_LISTED_EDGES, _LISTED_ROWS = 1000, 100


def write_report(campaign: "Campaign") -> None:
    """Write `report.html`, `graph.png` and `graph.graphml` in the campaign's folder. The campaign is not changed."""
    posterior, data, rounds = campaign.posterior, campaign.data, campaign.rounds
    with style.house_style():
        graph = graph_figure(posterior)
        picture = png_of(graph)
        figures = {
            "graph": style.svg(graph),
            "curves": style.svg(learning_curves(rounds)) if rounds else None,
            **_readout_views(posterior, data),
        }
    page = _template().render(
        title=campaign.directory.name,
        posterior=posterior,
        names=posterior.names,
        edges=open_edges(posterior),
        probabilities=posterior.edge_probabilities().tolist(),
        causal_order=posterior.order.argsort(1).double().mean(0).argsort(stable=True).tolist(),
        rows=len(data),
        rounds={row["round"]: row for row in rounds},
        experiments=campaign.experiments,
        **figures,
        **_next_experiments(campaign),
    )
    atomic_write(campaign.directory / "graph.png", picture)
    atomic_write(campaign.directory / "graph.graphml", graphml(posterior))
    atomic_write(campaign.directory / REPORT, page.encode(errors="replace"))


def _readout_views(posterior: Posterior, data: Dataset) -> dict[str, Any]:
    if posterior.readout is None or not any(verdict.identified for verdict in posterior.verdicts):
        return {}
    sample = data.take(evenly(np.arange(len(data)), int(np.clip(_SAMPLED_NUMBERS // data.x[0].size, 8, _SAMPLED_ROWS))))
    views: dict[str, Any] = {"readout_shape": data.x.shape[1:]}
    if posterior.readout.kind != "identity":
        views["effects"] = latent_effects(posterior, sample)
    if data.x.ndim == 4:
        return views | {"trios": predicted_pictures(posterior, data, sample)}
    return views | {"scatter": style.svg(predicted_vectors(posterior, data, sample))}


def _next_experiments(campaign: "Campaign") -> dict[str, Any]:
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
    environment.filters.update(rounded=style.rounded, exact=style.exact, counted=counted, shortened=style.shortened)
    environment.globals.update(
        RULED_OUT=RULED_OUT, SETTLED=SETTLED, LISTED_EDGES=_LISTED_EDGES, LISTED_ROWS=_LISTED_ROWS
    )
    return environment.get_template("report.html")
