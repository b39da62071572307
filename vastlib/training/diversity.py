"""Division diversity: how many different sets of sub-teams a strategy uses."""

from functools import cache

import torch
from torch import Tensor

from vastlib.method.batch import Batch


@cache
def _get_hash_weights(count: int, device: torch.device) -> Tensor:
    return torch.randint(2**62, (count,), generator=torch.Generator().manual_seed(0)).to(device)


@torch.inference_mode()
def compute_division_diversity(subteam_sizes: Tensor, batch: Batch) -> Tensor:
    """Return the number of distinct sets of non-empty sub-teams in an episode, averaged over the episodes.

    Episodes of a single step are counted together, as each alone would give 1.

    Args:
        subteam_sizes: Of shape (..., steps, K). The result has the shape (...).
    """
    weights = _get_hash_weights(subteam_sizes.shape[-1] + 1, subteam_sizes.device)
    has_long_episodes = ~batch.is_last.all(-1, keepdim=True)
    episode_numbers = ((batch.times == 0) & has_long_episodes).cumsum(-1)
    # Two different pairs of a set and an episode get the same hash with a probability of about 2⁻⁶².
    hashes = ((subteam_sizes > 0) * weights[1:]).sum(-1) + episode_numbers * weights[0]
    if batch.step_mask is not None:
        hashes = hashes.where(batch.step_mask > 0, hashes[..., :1])
    return (hashes.sort().values.diff().count_nonzero(-1) + 1) / episode_numbers[..., -1].clamp(min=1)
