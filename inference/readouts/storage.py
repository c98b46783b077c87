"""A readout as JSON beside its `state_dict`, and back."""

from typing import Any

import torch
from torch import Tensor

from biols.inference.readouts.contract import Readout
from biols.inference.readouts.linear import IdentityReadout, LinearReadout
from biols.inference.readouts.neural import READOUTS
from biols.inference.readouts.thesis_decoder import DecoderReadout


def describe_readout(readout: Readout) -> dict[str, Any]:
    return {"kind": readout.kind, "arguments": readout.arguments}


def restore_readout(description: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> Readout:
    readout = _blank_readout(**description).to(device)
    readout.load_state_dict(tensors)
    return readout


def _blank_readout(kind: str, arguments: dict[str, Any]) -> Readout:
    if kind == DecoderReadout.kind:
        arguments = {**arguments, "encoder": _blank_readout(**arguments["encoder"])}
        return DecoderReadout(**arguments)
    kinds: dict[str, type[Readout]] = {"identity": IdentityReadout, "linear": LinearReadout, **READOUTS}
    return kinds[kind](**arguments)
