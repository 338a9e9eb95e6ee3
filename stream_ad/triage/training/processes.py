"""The decision processes on which policies are trained."""

from collections.abc import Iterator, Sequence

import numpy as np

from stream_ad.records import Flags, Singles
from stream_ad.triage.policy.advisers import CONTEXT
from stream_ad.triage.policy.features import Features
from stream_ad.triage.policy.network import Policy
from stream_ad.triage.settings import PolicySettings
from stream_ad.triage.training.discovery import Search
from stream_ad.triage.training.ppo import Step

Task = tuple[Features, Flags]


class AskOrSkipProcess:
    """Meta-AAD, section III-B: a shuffled table's rows pass by, each skipped (0) or asked about (1)."""

    LENGTH = 2000  # section IV-A
    AHEAD = 8  # rows described at once, as nothing changes until one is asked about
    UNREVEALED = np.zeros(2, np.float32)

    def __init__(self, tasks: Sequence[Task], policy: Policy, settings: PolicySettings) -> None:
        self._tasks, self._policy, self._settings = tasks, policy, settings
        self._random = np.random.default_rng(settings.seed)
        self._begin()

    def _begin(self) -> None:
        self._features, self._anomalous = self._tasks[int(self._random.integers(len(self._tasks)))]
        self._rows = self._random.permutation(len(self._anomalous))[: self.LENGTH + 1]
        self._asked = np.zeros(0, np.int64)
        self._ahead = np.zeros((0, 0), np.float32)

    def state(self) -> Singles:
        if not len(self._ahead):
            self._ahead = self._features(self._rows[: self.AHEAD], self._asked, self._anomalous[self._asked])
        state: Singles = self._ahead[0]
        return state

    def step(self) -> Step:
        state, row, reward = self.state(), self._rows[0], 0.0
        ask = bool(self._policy.preference(state) > self._random.logistic())
        self._rows, self._ahead = self._rows[1:], self._ahead[: 0 if ask else None][1:]
        if ask:
            self._asked = np.append(self._asked, row)
            reward = self._settings.anomaly_reward if self._anomalous[row] else self._settings.normal_reward
        after = self.state() if len(self._rows) == 1 else None
        if after is not None:
            self._begin()
        return Step(state, state, int(ask), reward, self.UNREVEALED, after)


class PickProcess:
    """The process that a policy is used in: each step picks one row from the best of a task."""

    LENGTH = 64  # picks; most of a search's learning is over by then
    CHOICES = 32  # the rest have next to no chance
    SHORTLIST = 96  # ranking every row at every step finds no more

    def __init__(self, tasks: Iterator[Task], policy: Policy, settings: PolicySettings) -> None:
        self._tasks, self._policy, self._settings = tasks, policy, settings
        self._random = np.random.default_rng(settings.seed)
        self._begin()

    def _begin(self) -> None:
        """The weights play no part until an anomaly is known, so an episode begins there."""
        while True:
            features, self._anomalous = next(self._tasks)
            self._search = Search(self._policy, features, len(self._anomalous), self.SHORTLIST)
            while not self._anomalous[self._search.asked].any() and not self._is_over():
                [row], _ = self._search.best(1)
                self._search.learn(row, self._anomalous[row])
            if not self._is_over():
                break
        self._look()

    def _is_over(self) -> bool:
        asked, anomalous = self._search.asked, self._anomalous
        return bool(
            len(asked) == min(self.LENGTH, len(anomalous) - 1) or anomalous[asked].sum() == anomalous.sum()
        )

    def _look(self) -> None:
        rows, features = self._search.best(self.CHOICES)
        places = np.resize(np.arange(len(rows)), self.CHOICES)  # a tiny table repeats its rows
        self._rows, self._features = rows[places], features[places]
        rewards = (self._settings.anomaly_reward, self._settings.normal_reward)
        self._rewards = np.where(self._anomalous[self._rows], *rewards).astype(np.float32)

    def state(self) -> Singles:
        """The critic serves only in training, so it may see the labels."""
        return np.array(
            [*self._features[0, -CONTEXT:], self._rewards[:4].mean(), self._rewards.mean()], np.float32
        )

    def step(self) -> Step:
        features, state, rewards = self._features, self.state(), self._rewards
        action = int((self._policy.preference(features) + self._random.gumbel(size=self.CHOICES)).argmax())
        self._search.learn(self._rows[action], self._anomalous[self._rows[action]])
        self._look()
        after = None
        if self._is_over():
            after = self.state()
            self._begin()
        return Step(features, state, action, float(rewards[action]), rewards, after)
