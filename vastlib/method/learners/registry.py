"""Choose the learner for a configuration."""

from vastlib.config import Config
from vastlib.method.batch import Sizes
from vastlib.method.learners.a2c import Learner
from vastlib.method.learners.ppo import IPPO, MAPPO, PPO
from vastlib.method.learners.released import ReleasedLearner, ValueHeadLearner

LEARNER_CLASSES: dict[str, type[Learner]] = {"a2c": Learner, "ppo": PPO}  # by the setting `learner`
METHOD_LEARNER_CLASSES: dict[str, type[Learner]] = {"ippo": IPPO, "mappo": MAPPO}  # methods with their own critic


def build_learner(config: Config, sizes: Sizes) -> Learner:
    """Build the networks of `config`, with initial weights from torch's global generator."""
    if config.learner == "a2c" and config.released_switches:
        return (ValueHeadLearner if "il_critic" in config.released_switches else ReleasedLearner)(config, sizes)
    return METHOD_LEARNER_CLASSES.get(config.method, LEARNER_CLASSES[config.learner])(config, sizes)
