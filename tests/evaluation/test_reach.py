"""Samples that look safe to the first steps, on models whose true verdicts are known."""

import torch

import jostle

EPS = 0.1


def evaluate(model, x):
    return jostle.evaluate(model, (x, torch.zeros(len(x), dtype=torch.int64)), eps=EPS)


def test_a_far_rival_with_a_steep_slope_is_found():
    """Each sample has a near rival that it withstands. Only the last falls, to the far one."""
    x, score = torch.full((100, 3), 0.5), 1.25
    x[-1, 2] = 0.0

    def model(x):
        steep = 1.01 * score * (x[:, 1] - 0.5) - score * EPS - 50 * (x[:, 2] - EPS).relu()
        # The way towards the near rival cancels it, so that only a step of its own shows it.
        steep = steep - 1.01 * score * (x[:, 0] - 0.5).relu()
        return torch.stack([0 * x[:, 0], x[:, 0] - 0.5 - 1.05 * EPS, steep], 1)

    assert evaluate(model, x).verdicts == ("survived",) * 99 + ("broken",)


def test_a_class_outside_the_tracked_rivals_is_followed():
    """It ranks last at the clean input, and the way to it takes more steps than the sweep has."""
    x = torch.full((20, 16), 0.5)
    goal = 0.5 + EPS * torch.tensor([1.0] * 14 + [0.3, -0.4])
    reach = (x[0] - goal).abs().sum()

    def model(x):
        last = 0.012 - (x - goal).abs().sum(1, keepdim=True) / reach
        return torch.cat([0 * last, 0 * last.expand(-1, 204) - 0.98, last], 1)

    result = evaluate(model, x)
    assert result.robust_accuracy == 0
    assert not result.warnings


def test_a_rare_optimum_among_few_features_is_found():
    """All samples have a second optimum, against the gradient. Only the last one's is a break."""
    x = torch.full((100, 7), 0.5)
    x[:, 5] = torch.linspace(0.2, 0.7, 100)
    x[-1, 6] = 1.0

    def model(x):
        move, rare = (x[:, :5].mean(1) - 0.5) / EPS, x[:, 6].detach() > 0.8
        plain = move - 1.05 - 0.5 * x[:, 5]
        other = -1.5 * move - 1.45 - 0.5 * ~rare
        return torch.stack([0 * plain, torch.stack([plain, other]).amax(0)], 1)

    assert evaluate(model, x).verdicts == ("survived",) * 99 + ("broken",)
