"""Theorem 1 by brute force: do the agents' greedy actions give the best joint value?"""

import itertools

import torch
from torch import Tensor

from vastlib.method.factorization import make, subteam_values
from vastlib.method.operators import Operator, Values


@torch.no_grad()
def compute_regrets(
    operator: str, agent_count: int = 4, subteam_count: int = 2, action_count: int = 3, sample_count: int = 10
) -> Tensor:
    """Return max Q_tot − Q_tot(greedy), which IGM makes 0, of shape (samples, assignments).

    Each sample has random agent values, a random state and random weights of the `operator` with that name. All
    `subteam_count ** agent_count` assignments and all `action_count ** agent_count` joint actions are evaluated.
    """
    joint_actions = torch.tensor(list(itertools.product(range(action_count), repeat=agent_count)))
    regrets = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for _ in range(sample_count):
            psi = make(Operator, operator, subteam_count, 4, 16)
            q, state = torch.randn(action_count, agent_count), torch.randn(1, 4)
            is_greedy = (joint_actions == q.argmax(0)).all(1)
            for assignment in itertools.product(range(subteam_count), repeat=agent_count):
                subteams = torch.tensor(assignment).expand_as(joint_actions)
                sums = subteam_values(q.gather(0, joint_actions), subteams, subteam_count)
                q_tot = psi(Values(sums, sums, torch.ones_like(sums), state))
                regrets.append(q_tot.max() - q_tot[is_greedy])
    return torch.cat(regrets).view(sample_count, -1)
