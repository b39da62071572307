import random
from functools import partial
from importlib.metadata import PackageNotFoundError

import numpy as np
import pytest
import torch
from environments import Echo
from run_helpers import assert_same_run

import vastlib
from vastlib import trainer

train = partial(vastlib.train, progress=False)


def test_public_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = vastlib.train("Warehouse", n=np.int64(8), operator="QMIX", assignment=" MetaGrad", eta="1/4", epochs=3)
    assert run.scores.shape == run.diversity.shape == (3,)
    env = vastlib.parallel_env("warehouse", n=8)
    observations, _ = env.reset(seed=0)
    assert run.policy(observations["agent_0"]).sum().item() == pytest.approx(1)
    assert run.act(observations, greedy=True) == {a: run.policy(z).argmax().item() for a, z in observations.items()}
    assert "3/3" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("settings", [{"assignment": "spatial", "history": 3}, {"trace_decay": 0.5}])
def test_seed_fixes_the_run_whatever_the_caller_has_set(settings):
    def train_weights(seed):
        return torch.nn.utils.parameters_to_vector(
            train("battle", epochs=3, seed=seed, **settings).learner.parameters()
        )

    def get_process_state():
        random_states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        return random_states, torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()

    first = train_weights(1)
    torch.set_num_threads(2)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            before = get_process_state()
            assert torch.equal(first, train_weights(1))
            assert get_process_state() == before
    finally:
        torch.set_default_dtype(torch.float32)
    assert not torch.equal(first, train_weights(2))


@pytest.mark.slow
def test_training_improves_the_score():
    assert train("squeeze", n=20, mu=40, sigma=20, epochs=400).final_score > 35  # a uniform policy: 3; the best: 42


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu():
    with pytest.raises(ValueError, match="finds no GPU"):
        train("warehouse", device="cuda")


def test_run_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"would need about [\d,.]+ GB"):
        train("squeeze", n=20_000, method="qmix", central_hidden=8192)


def test_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(FloatingPointError, match=r"epoch \d+: the \w+ loss is (nan|-?inf)"):
        train("warehouse", learning_rate=1e20, epochs=10)


@pytest.mark.parametrize("domain", ["warehouse", "battle", "squeeze"])
@pytest.mark.parametrize("n", [1, 3, 37])
def test_any_number_of_agents(domain, n):
    assert np.isfinite(train(domain, n=n, epochs=2, history=2).scores).all()


@pytest.mark.slow
def test_policy_exports_for_any_number_of_agents():
    policy, observations = vastlib.train("warehouse", n=4, epochs=1, progress=False).policy, torch.randn(100, 125)
    exported = torch.export.export(policy, (observations[:3],), dynamic_shapes=[{0: torch.export.Dim("agents")}])
    torch.testing.assert_close(exported.module()(observations), policy(observations))


@pytest.mark.parametrize("learner", ["a2c", "ppo"])
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError])
def test_interrupt_carries_the_completed_epochs_and_environments_are_closed(learner, error_type):
    environments, config = [], vastlib.Config(Echo, episodes=2, epochs=10, learner=learner)

    class Interrupted(Echo):
        reset_count, is_closed = 0, False

        def __init__(self):
            super().__init__()
            environments.append(self)

        def reset(self, seed=None, options=None):
            self.reset_count += 1
            if self.reset_count == 6:  # after an update, before its score
                raise error_type
            return super().reset(seed, options)

        def close(self):
            self.is_closed = True

    with pytest.raises(error_type) as raised:
        train(config, domain=Interrupted)
    assert all(env.is_closed for env in environments if env.reset_count > 2)
    if error_type is KeyboardInterrupt:
        run = raised.value.run
        assert 3 <= run.config.epochs <= 4
        assert_same_run(run, train(run.config, domain=Echo))


def test_interrupt_during_an_update_keeps_the_previous_weights(monkeypatch):
    settings, run_epochs = {"domain": "squeeze", "n": 4, "mu": 9}, trainer.Training.run

    def interrupt_third_epoch(training, after_epoch):
        def finish_epoch():
            if training.completed_epochs == 3:
                raise KeyboardInterrupt
            after_epoch()

        run_epochs(training, finish_epoch)

    expected = train(**settings, epochs=2)
    monkeypatch.setattr(trainer, "_BACKUP_INTERVAL_FACTOR", 0)
    monkeypatch.setattr(trainer.Training, "run", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt) as raised:
        train(**settings)
    assert_same_run(raised.value.run, expected)


def test_training_needs_no_installed_distribution(monkeypatch):
    def raise_not_found(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(trainer, "version", raise_not_found)
    monkeypatch.setattr(trainer, "_get_versions", trainer._get_versions.__wrapped__)
    assert train("squeeze", n=4, epochs=1).versions["vastlib"] == "unknown"
