"""A campaign as one self-contained page, and its graph as a picture and as GraphML."""

from biols.agent.report.graph import graph_png
from biols.agent.report.page import write_report

__all__ = ["graph_png", "write_report"]
