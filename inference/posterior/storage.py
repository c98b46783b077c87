"""A posterior as one safetensors file. Whatever is not a tensor goes into the tensor `description`, as JSON."""

import dataclasses
import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from biols.findings import Check, Finding, Verdict
from biols.inference.posterior.posterior import Evidence, LatentMap, Posterior
from biols.inference.readouts.storage import describe_readout, restore_readout


def dump(posterior: Posterior) -> bytes:
    readout = posterior.readout
    description = {
        "names": posterior.names,
        "columns": posterior.columns,
        "verdicts": [dataclasses.asdict(verdict) for verdict in posterior.verdicts],
        "checks": [dataclasses.asdict(check) for check in posterior.checks],
        "findings": [dataclasses.asdict(finding) for finding in posterior.findings],
        "left_out": posterior.left_out,
        "rows_to_identify": posterior.evidence.rows_to_identify,
        "readout": None if readout is None else describe_readout(readout),
    }
    parts = {"posterior": vars(posterior), "evidence": vars(posterior.evidence), "state": posterior.state}
    if readout is not None:
        parts |= {"readout": readout.state_dict(), "latent_map": vars(posterior.latent_map)}
    tensors = {
        f"{part}.{name}": value.to("cpu", copy=True).contiguous()
        for part, fields in parts.items()
        for name, value in fields.items()
        if isinstance(value, Tensor)
    }
    tensors["description"] = torch.frombuffer(bytearray(json.dumps(description).encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def load(data: bytes, device: torch.device) -> Posterior:
    tensors = safetensors.torch.load(data)
    description = json.loads(tensors.pop("description").numpy().tobytes())

    def part(prefix: str) -> dict[str, Any]:
        # Copied, because matrix routines round differently on memory that is aligned differently.
        return {
            key.partition(".")[2]: tensor.to(device, copy=True)
            for key, tensor in tensors.items()
            if key.startswith(f"{prefix}.")
        }

    readout, latent_map = None, None
    if stored := description["readout"]:
        readout = restore_readout(stored, part("readout"), device)
        latent_map = LatentMap(**part("latent_map"))
    return Posterior(
        names=tuple(description["names"]),
        verdicts=tuple(Verdict(**verdict) for verdict in description["verdicts"]),
        checks=tuple(Check(**check) for check in description["checks"]),
        findings=tuple(Finding(**finding) for finding in description.get("findings", ())),
        left_out=tuple(description.get("left_out", ())),
        evidence=Evidence(rows_to_identify=description["rows_to_identify"], **part("evidence")),
        state=part("state"),
        readout=readout,
        latent_map=latent_map,
        columns=tuple(description.get("columns") or ()) or None,
        **part("posterior"),
    )
