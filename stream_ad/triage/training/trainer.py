"""Trains a policy on labelled tables."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from stream_ad.errors import UserError
from stream_ad.triage.policy.advisers import CONTEXT, WEIGHED, Advisers
from stream_ad.triage.policy.features import PublishedFeatures, ScoredRows
from stream_ad.triage.policy.network import Policy, forward
from stream_ad.triage.settings import Method, PolicySettings
from stream_ad.triage.training.discovery import Labelled
from stream_ad.triage.training.ppo import Process, Schedule, optimise
from stream_ad.triage.training.processes import AskOrSkipProcess, PickProcess, Task

VARIANTS = 96
VARIANT_NORMALS = 1000


def _network(*sizes: int, last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, last_gain if layer is layers[-1] else 2**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])


class _Actor(nn.Module):
    """A policy's layers as PyTorch's parameters."""

    def __init__(self, method: Method, network: nn.Module) -> None:
        super().__init__()
        self._method, self._network = method, network
        self._layers = [(it.weight, it.bias) for it in network.modules() if isinstance(it, nn.Linear)]
        # It shares the parameters' memory, and so follows their training.
        self.policy = Policy(method, [(w.detach().numpy(), b.detach().numpy()) for w, b in self._layers])

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = forward(self._method, self._layers, features, torch)
        if self._method == "published":  # the other action is to skip the row
            return nn.functional.pad(logits[:, None], (1, 0))
        return logits


def _equal_trust() -> nn.Linear:
    layer = nn.Linear(CONTEXT, WEIGHED)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, -1)
    return layer


def _variants(labelled: Labelled, count: int, random: np.random.Generator) -> Iterator[Task]:
    """Smaller and harder tables, so that a few teach many searches, and not only those that start well."""
    score = labelled.scored(int(random.integers(1 << 31))).score
    anomalies, normals = np.flatnonzero(labelled.anomalous), np.flatnonzero(~labelled.anomalous)
    anomalies = anomalies[np.argsort(score[anomalies])]
    for _ in range(count):
        kept = random.permutation(normals)[:VARIANT_NORMALS]
        subtle = anomalies[: math.ceil(len(anomalies) * random.choice([0.5, 1, 1, 1]))]
        wanted = len(anomalies) * len(kept) / len(normals) * np.exp(random.uniform(-1.2, 0.5))
        rows = np.concatenate([kept, random.permutation(subtle)[: int(np.clip(wanted, 12, 100))]])
        rows = random.permutation(rows)
        yield (
            Advisers(ScoredRows(labelled.x[rows], score[rows], np.arange(len(rows)))),
            labelled.anomalous[rows],
        )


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
    if settings.method == "published":  # Meta-AAD's Algorithm 1, with the settings of its section IV-A
        tasks: list[Task] = [(PublishedFeatures(it.scored(settings.seed)), it.anomalous) for it in tables]
        actor = _Actor("published", _network(PublishedFeatures.count, 64, 64, 1, last_gain=0.01))
        critic = _network(PublishedFeatures.count, 64, 64, 1, last_gain=1)
        process = AskOrSkipProcess(tasks, actor.policy, settings)
        schedule = Schedule(rollout=128, minibatches=4, learning_rate=2.5e-4)
    else:
        random, each = np.random.default_rng(settings.seed), math.ceil(VARIANTS / len(tables))
        tasks = [task for table in tables for task in _variants(table, each, random)]
        actor, critic = _Actor("default", _equal_trust()), _network(CONTEXT + 2, 16, 1, last_gain=1)
        process = PickProcess(tasks, actor.policy, settings)
        schedule = Schedule(rollout=1024, minibatches=4, learning_rate=0.004, anneal=True)
    optimise(actor, critic, process, schedule, settings.total_steps, settings.gamma, progress)
    return actor.policy
