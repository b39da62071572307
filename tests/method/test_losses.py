"""The equations against numbers worked by hand."""

import pytest
import torch
from batch_helpers import build_reward_batch

from vastlib.backends.cpu.kernels import CpuKernels
from vastlib.method.factorization import AgentValues, build_operator_inputs, compute_synergy, sum_subteam_values
from vastlib.method.histories import NO_ACTION, append_to_histories
from vastlib.method.kernels import Kernels
from vastlib.method.learners.ppo import compute_clipped_loss, compute_gae
from vastlib.method.learners.released import find_first_step_sources
from vastlib.method.losses import compute_returns
from vastlib.method.operators import IL, QTRAN, VDN, Values


def test_qtran_loss_and_gradients():
    qtran = QTRAN(2, 1, 2)
    with torch.no_grad():  # on positive x: Q_tot = 2 x_1 + x_2, and V_tot = x_1 − 4
        for weight in qtran.parameters():
            weight.zero_()
        qtran.hidden1.weight += torch.eye(2)
        qtran.hidden2.weight += torch.eye(2)
        qtran.output.weight += torch.tensor([[2.0, 1], [1, 0]])
        qtran.output.bias[1] = -4
    x = torch.tensor([[1.0, 2], [1, 1]], requires_grad=True)
    greedy = torch.tensor([[3.0, 2], [6, 1]], requires_grad=True)
    loss = qtran.loss(Values(x, greedy, torch.ones(2, 2), torch.zeros(2, 1)), torch.tensor([1.0, 5]))
    # (4 − 1)² + (5 − 8 − 1)² + min(0, 3 − 4 − 1)² = 29, and (3 − 5)² + (7 − 13 + 2)² + min(0, 2 − 3 + 2)² = 20
    assert loss.item() == 24.5
    x_gradient, greedy_gradient, head_gradient = torch.autograd.grad(loss, [x, greedy, qtran.output.bias])
    assert x_gradient.tolist() == [[-2, -2], [0, 0]]  # only through the sums
    assert greedy_gradient.tolist() == [[-4, -4], [-4, -4]]
    assert head_gradient.tolist() == [3 - 2, -4 - 2 - 4]  # Q_tot learns from the return alone


@pytest.mark.parametrize("kernels", [Kernels(), CpuKernels()], ids=["plain", "cpu"])
@pytest.mark.parametrize(
    ("trace_decay", "expected"),
    [(1.0, [3, 4, 4, 8]), (0.0, [6, 12, 4, 8]), (0.5, [1 + (5 + 4) / 2, 2 + (10 + 2) / 2, 4, 8])],
)
def test_lambda_returns(kernels, trace_decay, expected):
    batch, values = build_reward_batch([1, 2, 4, 8], [0, 0, 1, 1]), torch.tensor([[9.0], [10], [20], [30]])
    assert (
        compute_returns(kernels, batch.rewards, batch.is_last, 0.5, values, trace_decay).flatten().tolist() == expected
    )
    assert compute_returns(kernels, batch.rewards, batch.is_last, 0.5).flatten().tolist() == [3, 4, 4, 8]


def test_il_estimates_from_non_empty_inputs_and_learns_on_all():
    values = Values(torch.tensor([[2.0, 0, 4]]), None, torch.tensor([[1, 0, 2]]), None)
    assert IL(3, 1, 1)(values).item() == 3
    assert IL(3, 1, 1).loss(values, torch.tensor([1.0])).item() == pytest.approx((1 + 1 + 9) / 3)


def test_subteam_values_sum_their_members():
    assert sum_subteam_values(torch.tensor([[1.0, 2, 4]]), torch.tensor([[2, 0, 2]]), 3).tolist() == [[2, 0, 5]]


def test_synergy_credit():
    # The deviations are ±(1, 2, 3). Q_tot is 9 and −3, so the errors are 5 and 1, or ±2 centered. Agent 3 is dead.
    agents = AgentValues(torch.tensor([[2.0, 4, 3, 9], [0, 0, -3, 5]]), None, torch.tensor([[1.0, 1, 1, 0]] * 2))
    subteams = torch.tensor([[0, 0, 1, 0], [1, 1, 1, 1]])
    values = build_operator_inputs(agents, subteams, 2, state=None)
    actual = compute_synergy(agents, subteams, VDN(2, 0, 0), values, torch.tensor([14.0, -2]))
    assert actual.tolist() == [[2 * 1 * 2, 2 * 2 * 1, 0, 0], [-2 * 1 * 5, -2 * 2 * 4, -2 * 3 * 3, 0]]


def test_first_step_sources():
    history_times, state_times, has_state = find_first_step_sources(torch.tensor([3, 2, 1, 1]))
    assert history_times.tolist() == [1, 1, 0, 0]
    assert state_times.tolist() == [1, 3, 2, 1]
    assert has_state.tolist() == [True, False, False, True]


def test_history_holds_observations_and_actions_oldest_first():
    history = torch.full((1, 7), 9.0)
    for action, observation in ((NO_ACTION, 5), (1, 6)):
        append_to_histories(history, torch.tensor([action]), torch.tensor([[observation]]), action_count=2)
    assert history.tolist() == [[0, 0, 0, 5, 0, 1, 6]]


@pytest.mark.parametrize("scale", [1, 1e-108, 1e200])
def test_gae_is_independent_of_reward_scale(scale):
    # With γ = 1 the returns are 3, 1, 3, 1: mean 2 and deviation 1. So the estimates mean values of 2, 3, 2, 0.
    batch = build_reward_batch([2.0 * scale, 1.0 * scale] * 2, [0, 1, 0, 1])
    advantages, targets, error = compute_gae(Kernels(), batch, torch.tensor([[0.0], [1], [0], [-2]]), 1.0, 0.5)
    # The λ-returns are 2 + (3 + 1) / 2, 1, 2 + (0 + 1) / 2 and 1.
    assert targets.flatten().tolist() == pytest.approx([2, -1, 0.5, -1])
    assert error.item() == pytest.approx((1 + 4 + 1 + 1) / 4)
    raw = torch.tensor([2, -2, 0.5, 1])
    torch.testing.assert_close(advantages.flatten(), (raw - raw.mean()) / raw.std(correction=0))


@pytest.mark.parametrize("reward", [0, 0.1])
def test_equal_returns_give_no_advantage(reward):
    batch = build_reward_batch([reward] * 3, [1] * 3)
    advantages, targets, _ = compute_gae(Kernels(), batch, torch.tensor([[1.0], [2], [3]]), 0.95, 0.8)
    assert not advantages.any() and not targets.any()


def test_clipped_loss_and_gradient():
    ratios = torch.tensor([[1.5, 1.5, 0.5, 0.5, 1.1, 9]], requires_grad=True)
    loss = compute_clipped_loss(ratios, torch.tensor([[1.0, -1, 1, -1, 2, 9]]), torch.tensor([[1.0] * 5 + [0]]), 0.2)
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8 + 2.2) / 5)
    assert (5 * torch.autograd.grad(loss, ratios)[0][0]).tolist() == pytest.approx([0, 1, -1, 0, -2, 0])
