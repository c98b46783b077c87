"""A readout as JSON beside its `state_dict`, and back. Restoring runs none of a plug-in's code."""

from typing import Any

import torch
from torch import Tensor

from biols.inference.readouts.choice import BUILT_IN
from biols.inference.readouts.contract import Readout
from biols.inference.readouts.plugins.readout import PluginReadout
from biols.inference.readouts.thesis_decoder import DecoderReadout

STORED: dict[str, type[Readout]] = {**BUILT_IN, PluginReadout.kind: PluginReadout, DecoderReadout.kind: DecoderReadout}


def describe_readout(readout: Readout) -> dict[str, Any]:
    """An argument that is itself a readout is described in turn."""
    arguments = readout.arguments.items()
    described = {name: describe_readout(given) if isinstance(given, Readout) else given for name, given in arguments}
    return {"kind": readout.kind, "arguments": described}


def restore_readout(description: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> Readout:
    readout = _blank_readout(**description).to(device)
    readout.load_state_dict(tensors)
    return readout


def _blank_readout(kind: str, arguments: dict[str, Any]) -> Readout:
    inner = {name: _blank_readout(**given) for name, given in arguments.items() if isinstance(given, dict)}
    return STORED[kind](**arguments | inner)
