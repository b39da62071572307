"""A bug that `released` omits: the authors' code pads Warehouse's state with zeros, from 8 channels to 30.

Weights that read zeros never learn. So the padding acts only through the initial scale of the layer's other weights.
"""

import math
from typing import Any

import torch

from vastlib.config import Config
from vastlib.method.batch import Sizes
from vastlib.method.networks import JointLinear
from vastlib.method.released import ReleasedQTRAN
from vastlib.method.strategies import MetaGrad
from vastlib.sweeps.paper import QTRAN, VAST_HALF, Instance, Method, make_vast_method

PADDED_INSTANCE = Instance("warehouse", 16)
PADDED_METHODS = (VAST_HALF, QTRAN)  # the curves that differ most from the published ones


@torch.no_grad()
def _rescale_for_padding(layer: JointLinear) -> None:
    state_size, input_size = len(layer.state.weight), len(layer.weight)
    for weight in layer.parameters():
        weight.mul_(math.sqrt((state_size + input_size) / (state_size * 30 / 8 + input_size)))


class PaddedQTRAN(ReleasedQTRAN):
    """The released QTRAN, initialized as if its state were padded."""

    storage_key = "PaddedQTRAN"

    def __init__(self, input_count: int, state_size: int, hidden_size: int) -> None:
        config = Config("warehouse", input_count, "qtran", variant="released", central_hidden=hidden_size)
        super().__init__(config, state_size)
        _rescale_for_padding(self.hidden1)


class PaddedMetaGrad(MetaGrad):
    """MetaGrad, initialized as if its state were padded."""

    storage_key = "PaddedMetaGrad"

    def __init__(self, subteam_count: int, sizes: Sizes, hidden_size: int) -> None:
        super().__init__(subteam_count, sizes, hidden_size)
        _rescale_for_padding(self.hidden1)


def build_padded_config(method: Method, **settings: Any) -> Config:
    """Return the padded configuration of `method`, one of `PADDED_METHODS`, with further `settings`.

    Only VAST takes a custom operator, so flat QTRAN runs as VAST with each agent in its own sub-team.
    """
    is_flat = method == QTRAN
    config = (make_vast_method(1) if is_flat else method).build_config(PADDED_INSTANCE, variant="released", **settings)
    assignment = "fixed" if is_flat else PaddedMetaGrad
    return Config.create(config, operator=PaddedQTRAN, assignment=assignment, name="padded", code_version="padded")
