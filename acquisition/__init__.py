"""Choosing experiments: the plug-in contract, the built-in acquisitions, and the search over designs."""

from biols.acquisition.checker import check_acquisition
from biols.acquisition.contract import Acquisition, choose
from biols.acquisition.registry import make_acquisition
from biols.design import Design, DesignSpace
from biols.inference.forecasts.designs import Designs

__all__ = ["Acquisition", "Design", "DesignSpace", "Designs", "check_acquisition", "choose", "make_acquisition"]
