"""Trains a policy on labelled tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from stream_ad.errors import UserError
from stream_ad.triage.policy.advisers import CONTEXT, Advisers
from stream_ad.triage.policy.features import PublishedFeatures
from stream_ad.triage.policy.network import Layer, Policy, equal_weights, forward
from stream_ad.triage.settings import PolicySettings
from stream_ad.triage.training.discovery import Labelled
from stream_ad.triage.training.ppo import Process, Schedule, optimise
from stream_ad.triage.training.processes import AskOrSkipProcess, PickProcess, Task
from stream_ad.triage.training.tasks import varied_tasks

PUBLISHED_SCHEDULE = Schedule(rollout=128, minibatches=4, learning_rate=2.5e-4)  # Meta-AAD, section IV-A
# A rollout spans about 20 tasks, so that no one of them steers an update.
DEFAULT_SCHEDULE = Schedule(rollout=1024, minibatches=4, learning_rate=0.025, anneal=True)
# Smaller than in use, so that making a task costs no more than searching it.
TASK_TREES = 25
TASK_BACKGROUND = 512


def _network(*sizes: int, last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, last_gain if layer is layers[-1] else 2**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])


def _layers(network: nn.Sequential) -> list[Layer]:
    linear = [it for it in network if isinstance(it, nn.Linear)]
    return [(it.weight.detach().numpy(), it.bias.detach().numpy()) for it in linear]


class _Actor(nn.Module):
    """A policy's layers as PyTorch's parameters. They share its memory, so it follows their training."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._method = policy.method
        self._layers = [
            (nn.Parameter(torch.from_numpy(w)), nn.Parameter(torch.from_numpy(b))) for w, b in policy.layers
        ]
        self._registered = nn.ParameterList(part for layer in self._layers for part in layer)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = forward(self._method, self._layers, features, torch)
        if self._method == "published":  # the other action is to skip the row
            return nn.functional.pad(logits[:, None], (1, 0))
        return logits


def _advised_tasks(tables: Sequence[Labelled], seed: int) -> Iterator[Task]:
    for task in varied_tasks(tables, np.random.default_rng(seed)):
        scored = task.scored(seed, TASK_TREES)
        yield Advisers(replace(scored, background=scored.background[:TASK_BACKGROUND])), task.anomalous


def train_policy(
    tables: Sequence[Labelled], settings: PolicySettings, progress: Callable[[int], object] = bool
) -> Policy:
    for table in tables:
        if table.anomalous.all() or not table.anomalous.any():
            raise UserError(
                f"{table.name} has only one kind of label: train on anomalies and nominal rows together"
            )
    torch.manual_seed(settings.seed)
    process: Process
    if settings.method == "published":  # Meta-AAD's Algorithm 1
        tasks: list[Task] = [(PublishedFeatures(it.scored(settings.seed)), it.anomalous) for it in tables]
        sizes = (PublishedFeatures.count, 64, 64, 1)  # Stable Baselines' default, which the paper uses
        policy = Policy("published", _layers(_network(*sizes, last_gain=0.01)))
        critic, schedule = _network(*sizes, last_gain=1), PUBLISHED_SCHEDULE
        process = AskOrSkipProcess(tasks, policy, settings)
    else:
        policy = equal_weights()
        critic, schedule = _network(CONTEXT + 2, 16, 1, last_gain=1), DEFAULT_SCHEDULE
        process = PickProcess(_advised_tasks(tables, settings.seed), policy, settings)
    optimise(_Actor(policy), critic, process, schedule, settings.total_steps, settings.gamma, progress)
    return policy
