"""A posterior as one safetensors file. Whatever is not a tensor goes into the tensor `description`, as JSON."""

import json
from dataclasses import asdict, fields
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from biols.findings import Check, Finding, Verdict
from biols.inference.mechanisms.flaws import Flaws
from biols.inference.posterior.parts import Chains, Diagnostics, Draws, Edges, Evidence, LatentMap, OrderScores, Scales
from biols.inference.readouts.storage import describe_readout, restore_readout
from biols.inference.screens.parts import Responses, Screen

EVIDENCE_UNDER_POSTERIOR = ("clamped_rows", "centre", "scale")
SCATTERS = ("free_scatter", "clamped_scatter")
"""They have the cube of the variables in them, and are stored empty if they are all zero."""


def dump(parts: dict[str, Any]) -> bytes:
    """`parts` are the fields of a `Posterior`."""
    readout, draws, evidence = parts["readout"], parts["draws"], dict(vars(parts["evidence"]))
    description = {
        "names": parts["names"],
        "columns": parts["columns"],
        **asdict(parts["diagnostics"]),
        "rows_to_identify": evidence["rows_to_identify"],
        "readout": None if readout is None else describe_readout(readout),
    }
    moved = {name: evidence.pop(name) for name in EVIDENCE_UNDER_POSTERIOR}
    evidence |= {name: evidence[name][:0] for name in SCATTERS if not evidence[name].any()}
    optional = {"flaws": draws.flaws, "state": parts["warm_start"], "latent_map": parts["latent_map"]}
    optional |= {
        "scales": parts["scales"],
        "screen": parts["screen"],
        "responses": getattr(parts["screen"], "responses", None),
    }
    groups = {
        "posterior": vars(draws) | vars(parts["edges"]) | moved,
        "evidence": evidence,
        "readout": {} if readout is None else readout.state_dict(),
        **{group: vars(part) for group, part in optional.items() if part is not None},
    }
    tensors = {
        f"{group}.{name}": value.to("cpu", copy=True).contiguous()
        for group, members in groups.items()
        for name, value in members.items()
        if isinstance(value, Tensor)
    }
    tensors["description"] = torch.frombuffer(bytearray(json.dumps(description).encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def load(data: bytes, device: torch.device) -> dict[str, Any]:
    """The fields of a `Posterior`. Format 1 has no columns, findings or flaws, and format 2 no screen or scales."""
    tensors = safetensors.torch.load(data)
    description = json.loads(tensors.pop("description").numpy().tobytes())

    def group(prefix: str) -> dict[str, Any]:
        # Copied, because matrix routines round differently on memory that is aligned differently.
        return {
            key.partition(".")[2]: tensor.to(device, copy=True)
            for key, tensor in tensors.items()
            if key.startswith(f"{prefix}.")
        }

    main, flaws, state, stored = group("posterior"), group("flaws"), group("state"), description["readout"]
    moved = {name: main.pop(name) for name in EVIDENCE_UNDER_POSTERIOR}
    scales, screen, responses = group("scales"), group("screen"), group("responses")
    evidence, zeros = group("evidence"), main["weights"].new_zeros(()).expand(3 * [len(description["names"])])
    evidence |= {name: zeros for name in SCATTERS if not len(evidence[name])}
    edges = Edges(**{field.name: main.pop(field.name) for field in fields(Edges)})
    return {
        "names": tuple(description["names"]),
        "draws": Draws(**main, flaws=Flaws(**flaws) if flaws else None),
        "edges": edges,
        "evidence": Evidence(rows_to_identify=description["rows_to_identify"], **moved, **evidence),
        "diagnostics": Diagnostics(
            tuple(Verdict(**verdict) for verdict in description["verdicts"]),
            tuple(Check(**check) for check in description["checks"]),
            tuple(Finding(**finding) for finding in description.get("findings", ())),
            tuple(description.get("left_out", ())),
        ),
        "readout": stored and restore_readout(stored, group("readout"), device),
        "latent_map": stored and LatentMap(**group("latent_map")),
        "columns": tuple(description.get("columns") or ()) or None,
        "screen": Screen(Responses(**responses) if responses else None, **screen) if screen else None,
        "scales": Scales(**scales) if scales else None,
        "warm_start": next((kind(**state) for kind in (Chains, OrderScores) if _names(kind) == set(state)), None),
    }


def _names(kind: type) -> set[str]:
    return {field.name for field in fields(kind)}
