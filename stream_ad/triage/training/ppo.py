"""Proximal Policy Optimization (Meta-AAD, section III-C) for a process that offers a choice at each step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from stream_ad.records import Floats, Singles

# From Meta-AAD, section IV-A.
GAE_LAMBDA = 0.95
CLIP = 0.2
VALUE_WEIGHT = 0.5
ENTROPY_WEIGHT = 0.01
# The defaults of Stable Baselines' PPO, which the paper uses.
EPOCHS = 4
MAX_GRADIENT = 0.5


class Step(NamedTuple):
    features: Singles  # what the actor sees
    state: Singles  # what the critic sees
    action: int
    reward: float
    rewards: Singles  # (actions,) what each would have brought, or zeros if that is not revealed
    after: Singles | None = None  # the critic's next state, where an episode is cut off


class Process(Protocol):
    def step(self) -> Step:
        """Draw an action from the actor as it is now, and take it."""

    def state(self) -> Singles: ...


@dataclass(frozen=True)
class Schedule:
    rollout: int
    minibatches: int
    learning_rate: float
    anneal: bool = False


def _advantages(steps: list[Step], values: Floats, later: Floats, gamma: float) -> Floats:
    """Equation 1. An episode that is cut off has not finished, so its last step still looks ahead."""
    advantages, carried = np.zeros(len(steps)), 0.0
    for at, step in reversed(list(enumerate(steps))):
        carried *= gamma * GAE_LAMBDA * (step.after is None)
        advantages[at] = carried = step.reward + gamma * later[at] - values[at] + carried
    return advantages


def optimise(
    actor: nn.Module,
    critic: nn.Module,
    process: Process,
    schedule: Schedule,
    steps: int,
    gamma: float,
    progress: Callable[[int], object],
) -> None:
    """The actor maps features to the logits of the actions."""
    parameters = [*actor.parameters(), *critic.parameters()]
    optimiser = torch.optim.Adam(parameters, schedule.learning_rate, eps=1e-5, fused=True)
    for done in range(0, steps, schedule.rollout):
        if schedule.anneal:
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * (1 - done / steps)
        rollout = [process.step() for _ in range(schedule.rollout)]
        features, states, actions, _, rewards = (
            torch.from_numpy(np.array(column)) for column in list(zip(*rollout, strict=True))[:5]
        )
        following = [*(step.state for step in rollout[1:]), process.state()]
        afters = [
            state if step.after is None else step.after
            for step, state in zip(rollout, following, strict=True)
        ]
        with torch.no_grad():
            old, values = actor(features).log_softmax(1), critic(states)[:, 0]
            later = critic(torch.from_numpy(np.array(afters)))[:, 0]
        advantages = torch.from_numpy(_advantages(rollout, values.numpy(), later.numpy(), gamma)).float()
        targets = values + advantages
        # Where every action's reward is known, each counts by its odds, and only the future is sampled.
        known = rewards - (old.exp() * rewards).sum(1, keepdim=True)
        future = advantages - known.gather(1, actions[:, None])[:, 0]
        drawn = nn.functional.one_hot(actions, old.shape[1]) * (future - future.mean())[:, None]
        gains = (old.exp() * known + drawn) / (advantages.std() + 1e-8)
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(rollout)).chunk(schedule.minibatches):
                new, gain = actor(features[batch]).log_softmax(1), gains[batch]
                ratio = (new - old[batch]).exp()
                surrogate = torch.min(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain)  # equation 2
                error = nn.functional.mse_loss(critic(states[batch])[:, 0], targets[batch])
                loss = (ENTROPY_WEIGHT * new.exp() * new - surrogate).sum(
                    1
                ).mean() + VALUE_WEIGHT * error  # equation 3
                optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT, foreach=True)
                optimiser.step()
        progress(schedule.rollout)
