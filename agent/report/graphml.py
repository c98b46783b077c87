"""The graph for other programs."""

import io
import json
import re

import networkx as nx

from biols.agent.report.marks import Marks
from biols.inference import Posterior

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def graphml(posterior: Posterior, marks: Marks) -> bytes:
    """The variables and the edges that are more likely than not. Findings are attributes, and add no node or edge."""
    names = [_NOT_XML.sub("\ufffd", name) for name in posterior.names]
    graph = nx.relabel_nodes(posterior.graph(), dict(zip(posterior.names, names, strict=True)))
    number = {name: index for index, name in enumerate(names)}
    for source, target, attributes in graph.edges(data=True):
        pair = number[source], number[target]
        attributes.update(bent=pair in marks.bends, in_loop=pair in marks.looped)
    for name, index in number.items():
        lists: dict[str, list] = {
            "hidden_causes": [count for count, cause in enumerate(marks.hidden, 1) if index in cause.members],
            "off_target": [names[target] for source, target in marks.off_target if source == index],
        }
        graph.nodes[name].update({key: json.dumps(items, ensure_ascii=False) for key, items in lists.items() if items})
        if index in marks.leaks:
            graph.nodes[name]["clamp_holds"] = marks.leaks[index].holds
    document = io.BytesIO()
    nx.write_graphml(graph, document, named_key_ids=True)
    return document.getvalue()
