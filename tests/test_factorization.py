import pytest
import torch
from torch import nn

import vastlib
from vastlib.config import ASSIGNMENTS, OPERATORS


def draw_inputs(*batch_shape):
    return (
        torch.randn(*batch_shape, 6, requires_grad=True),
        torch.randn(*batch_shape, 6, 5),
        torch.randn(*batch_shape, 4),
    )


@pytest.mark.parametrize("batch_shape", [(), (3,), (2, 3, 4)])
@pytest.mark.parametrize(("operator", "assignment"), list(zip((*OPERATORS, "qtran"), ASSIGNMENTS, strict=True)))
def test_any_leading_shape_works(batch_shape, operator, assignment):
    vast = vastlib.Factorization(6, 5, 4, "1/2", operator, assignment)
    (values, *rest), positions = draw_inputs(*batch_shape), torch.randn(*batch_shape, 6, 2)
    assert vast(values, *rest, positions=positions).shape == batch_shape
    assert vast.subteams.shape == (*batch_shape, 6)
    sum(vast.losses(values, *rest, torch.ones(batch_shape), greedy=values + 1, positions=positions)).backward()
    assert all(part.grad is not None for part in (values, *vast.parameters()))


def test_vdn_sums_living_agents():
    values, *rest = draw_inputs(7)
    alive = torch.rand(7, 6) < 0.5
    q_tot = vastlib.Factorization(6, 5, 4, operator="vdn")(values, *rest, alive=alive)
    torch.testing.assert_close(q_tot, (values * alive).sum(1))


def test_wrong_shape_or_missing_input_is_named():
    vast, (values, observations, state) = vastlib.Factorization(6, 5, 4), draw_inputs(3)
    with pytest.raises(ValueError, match=r"target must have the shape \(3,\)"):
        vast.losses(values, observations, state, torch.ones(3, 1), greedy=values)
    with pytest.raises(ValueError, match="needs greedy="):
        vast.losses(values, observations, state, torch.ones(3))


class Biased(vastlib.Operator):
    def __init__(self, m, state, hidden):
        super().__init__(m, state, hidden)
        self.bias, self.unused = nn.Linear(state, 1), nn.Linear(1, 1)

    def forward(self, values):
        return values.taken.sum(1) + self.bias(values.state)[:, 0]


class TorchRandom(vastlib.Strategy):
    def forward(self, situation, rng):
        return vastlib.Assignment(torch.randint(self.k, situation.observations.shape[:2]))


def test_train_accepts_custom_classes_and_instances(tmp_path):
    settings = {"domain": "squeeze", "n": 8, "epochs": 3, "progress": False}
    by_class = vastlib.train(**settings, operator=Biased, assignment=TorchRandom)
    assert (by_class.diversity == vastlib.train(**settings, operator=Biased, assignment=TorchRandom).diversity).all()
    instance = Biased(2, 8, 0)
    before = instance.bias.bias.item()
    run = vastlib.train(**settings, operator=instance)
    assert instance.bias.bias.item() == before != run.learner.operator.bias.bias.item()
    run.save(tmp_path / "run.npz")
    assert torch.equal(vastlib.load(tmp_path / "run.npz").policy(torch.eye(8)), run.policy(torch.eye(8)))
    with pytest.raises(ValueError, match="integers from 0 to 1"):
        vastlib.train(**settings, assignment=TorchRandom(99, None, 0))
    with pytest.raises(TypeError, match=r"subclass of vastlib\.Operator"):
        vastlib.train(**settings, operator=nn.Identity)


def test_custom_operator_keeps_its_attribute_named_kernels():
    class WithKernels(Biased):
        def __init__(self, m, state, hidden):
            super().__init__(m, state, hidden)
            self.kernels = nn.ModuleList([nn.Linear(1, 1)])

    run = vastlib.train("squeeze", n=8, epochs=1, operator=WithKernels, progress=False)
    assert len(run.learner.operator.kernels) == 1
