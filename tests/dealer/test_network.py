"""PolicyAttention against torch's own Transformer, and its shortcuts against the long way."""

import numpy as np
import pytest
import torch
from torch import nn

from softtape.dealer.loop import State, exact_actor, play
from softtape.dealer.network import Frozen, HandedAttention, PolicyAttention
from softtape.dealer.settings import DealerMarket, Protocol, Training
from softtape.dealer.training import Learner, Rounds, cross_entropy_loss, proximal_loss


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return HandedAttention().requires_grad_(False)


@pytest.fixture(scope="module")
def examples():
    return Rounds(DealerMarket(), Protocol(), Training(examples=64, batch_size=8), run=0)


def reference(network, tokens):
    hidden = network.embed(torch.as_tensor(tokens, dtype=torch.float32))
    for block in network.blocks:
        layer = nn.TransformerEncoderLayer(64, 4, 128, 0, "gelu", batch_first=True, norm_first=True)
        layer.self_attn.in_proj_weight = block.project.weight
        layer.self_attn.in_proj_bias = block.project.bias
        layer.self_attn.out_proj, layer.norm1 = block.merge, block.attention_norm
        layer.norm2, layer.linear1, _, layer.linear2 = block.feed_forward
        hidden = layer(hidden)
    return network.read(hidden)


def test_its_size(network):
    assert sum(weight.numel() for weight in network.parameters()) == 134_594


@pytest.mark.parametrize("samples", [1, 6, 40])
def test_both_frozen_roles_match_a_plain_transformer(network, family, samples):
    frozen = Frozen(network)
    start = State(family.first_policy**9, family.first_q)  # some below the floor of log policy
    rounds = [np.random.default_rng(0)]
    roles = frozen.actor, frozen.critic
    (after,) = play(family.markets, start, *roles, step_size=0.7, samples=samples, rounds=rounds)

    actions = [
        [
            [1, 0, 0, max(np.log(p), -20) / 4, v - q.mean(), 0.7, 0, 0]
            for p, v in zip(pi, q, strict=True)
        ]
        for pi, q in zip(start.policy.reshape(30, 3), start.q.reshape(30, 3), strict=True)
    ]
    policy = (4 * reference(network, actions)[..., 0]).softmax(dim=-1)
    np.testing.assert_allclose(after.policy.reshape(30, 3), policy, atol=1e-5)

    sampled = after.experience.next_q.reshape(90, samples)
    sequences = [
        [*([0, 1, 0, 0, 0, 0, value / 2, 0] for value in row), [0, 0, 1, 0, 0, 0, 0, reward]]
        for row, reward in zip(sampled, family.markets.rewards.ravel(), strict=True)
    ]
    q = 2 * reference(network, sequences)[:, -1, 1]
    np.testing.assert_allclose(after.q.ravel(), q, atol=1e-5)


def test_the_main_critic_reads_a_table_and_is_handed_no_successors_value(family):
    torch.manual_seed(0)
    network = PolicyAttention().requires_grad_(False)
    start, rounds = State(family.first_policy, family.first_q), [np.random.default_rng(0)]
    roles = exact_actor, Frozen(network).critic
    (after,) = play(family.markets, start, *roles, step_size=0.7, samples=6, rounds=rounds)

    seen, tables = after.experience, np.zeros((2, 45, 98))
    for market, state, action in np.ndindex(2, 15, 3):
        here, token = (market, state, action), tables[market, 3 * state + action]
        token[[2, 6, 7, 8 + 3 * state + action]] = 1, start.q[here] / 2, seen.rewards[here], 1
        for successor in 3 * seen.next_states[here] + seen.next_actions[here]:
            token[53 + successor] += 1 / 6
    q = 2 * reference(network, tables)[..., 1]
    np.testing.assert_allclose(after.q.reshape(2, 45), q, atol=1e-5)


def test_packed_roles_do_not_see_each_other(network, examples):
    batch = examples.batch(0)
    acting = [batch[name] for name in ("log_policy", "q", "step_size")]
    judging = [batch["rewards"], batch["table"], batch["successors"]]
    logits, values = network.act_and_evaluate(acting, judging)
    torch.testing.assert_close(logits, network.act(*acting))
    torch.testing.assert_close(values, network.evaluate(*judging))


def test_batches_depend_on_the_step_alone_and_hold_the_sample_average(examples):
    first, other, again = examples.batch(3), examples.batch(4), examples.batch(3)
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(first["q"], other["q"])
    next_q = first["table"][torch.arange(2)[:, None, None], first["successors"]]
    torch.testing.assert_close(first["target"], first["rewards"] + 0.8 * next_q.mean(-1))
    torch.testing.assert_close(first["log_policy"].exp().sum(-1), torch.ones(8))


def test_the_actor_losses_have_the_gradients_of_their_definitions():
    torch.manual_seed(0)
    logits, prior, q = torch.randn(3, 5, 3, dtype=torch.double)
    log_prior = prior.log_softmax(-1)
    target = log_prior + 0.8 * q

    def mirror_objective(logits):
        policy = logits.softmax(-1)
        return (policy * (policy.log() - log_prior - 0.8 * q)).sum(-1).mean()

    grad = torch.func.grad
    torch.testing.assert_close(grad(proximal_loss)(logits, target), grad(mirror_objective)(logits))
    expected = (logits.softmax(-1) - target.softmax(-1)) / 5
    torch.testing.assert_close(grad(cross_entropy_loss)(logits, target), expected)


@pytest.mark.parametrize(("critic", "unexplained"), [("look_up", 0.04), ("handed", 0.02)])
def test_both_roles_are_learned(critic, unexplained, monkeypatch):
    monkeypatch.setattr("softtape.dealer.training.log_step", lambda *_: None)
    training = Training(steps=200, examples=64, batch_size=8)
    examples = Rounds(DealerMarket(), Protocol(), training, run=0, whole_tables=critic == "look_up")
    torch.manual_seed(0)
    learner = Learner(training, critic)
    setup = learner.configure_optimizers()
    optimizer, schedule = setup["optimizer"], setup["lr_scheduler"]["scheduler"]
    for step in range(200):
        optimizer.zero_grad()
        learner.training_step(examples.batch(step)).backward()
        optimizer.step()
        schedule.step()
    assert schedule.get_last_lr() == [pytest.approx(0)]

    batches = [examples.batch(step) for step in range(1000, 1020)]
    fresh = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    *inputs, target = fresh.values()
    logits, values = learner.network.act_and_evaluate(inputs[:3], inputs[3:])
    stepped = fresh["log_policy"] + fresh["step_size"] * fresh["q"]
    assert proximal_loss(logits, stepped) < proximal_loss(fresh["log_policy"], stepped) / 2
    assert (values - target).square().mean() < unexplained * target.var()
