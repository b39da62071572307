"""The control for MetaGrad: the same network, with no signal to learn from."""

import numpy as np

from vastlib.config import Config
from vastlib.method.batch import StrategyInput
from vastlib.method.strategies import Assignment, MetaGrad


class ZeroGradientMetaGrad(MetaGrad):
    """MetaGrad whose loss credits a second, unused sample. Its expected gradient is therefore exactly 0."""

    storage_key = "Drift"

    def forward(self, situation: StrategyInput, rng: np.random.Generator) -> Assignment:
        probabilities, rows = self.distribution(situation)
        used, credited = (self.draw(probabilities, rows, rng) for _ in range(2))
        return Assignment(used, self.log_x(probabilities, rows, credited))


def build_control_config(config: Config) -> Config:
    """Return `config` with the control as its assignment strategy."""
    return Config.create(config, assignment=ZeroGradientMetaGrad, name="control", code_version="control")
