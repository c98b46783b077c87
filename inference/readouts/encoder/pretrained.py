"""A pretrained image model's maps, in place of the pixels. It is fetched only when `posterior.readout` names it."""

import os
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from biols.errors import InputError

PRETRAINED = "pretrained:"
SIDE, MAP_SIDE = 112, 8
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's colours, which image models are trained on."""


def feature_maps(pictures: Tensor, model: str, brightness: Tensor) -> Tensor:
    """`(n, channels, 8, 8)`. `brightness` holds the values that stand for black and white."""
    pixels = (pictures.permute(0, 3, 1, 2).float() - brightness[0]) / (brightness[1] - brightness[0])
    if pixels.shape[1] not in (1, 3):
        raise InputError(
            f"A pretrained model reads grey or colour pictures, but these have {pixels.shape[1]} channels."
        )
    pixels = functional.interpolate(pixels, (SIDE, SIDE), mode="bilinear", antialias=True)
    mean, deviation = (pixels.new_tensor(each)[:, None, None] for each in (MEAN, DEVIATION))
    with torch.no_grad():
        maps = _backbone(model, pictures.device)((pixels - mean) / deviation).feature_maps[0]
    return functional.adaptive_avg_pool2d(maps, MAP_SIDE)


@cache
def _backbone(model: str, device: torch.device) -> Any:
    """Its middle stage, where things still have a place. Neither pickles nor a model's own code are loaded."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # or a model without them is sent to a web service
    try:
        from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig
    except ImportError:
        raise InputError("A pretrained model needs transformers: pip install 'biols[pretrained]'.") from None
    try:
        config = AutoConfig.from_pretrained(model, trust_remote_code=False)
        config.out_features = [config.stage_names[len(config.stage_names) // 2]]
        # `AutoBackbone` would ask the hub about a local folder too.
        architecture: Any = MODEL_FOR_BACKBONE_MAPPING[type(config)]
        backbone = architecture.from_pretrained(model, config=config, use_safetensors=True)
    except (OSError, ValueError, AttributeError, KeyError) as error:
        raise InputError(f"{model!r} cannot be used as a pretrained image model: {error}") from None
    return backbone.to(device).eval().requires_grad_(False)
