"""The settings of the desk and of policy training."""

import math
from dataclasses import dataclass
from typing import Literal

from stream_ad.errors import UserError
from stream_ad.settings import setting

Method = Literal["default", "published"]


@dataclass(frozen=True)
class DeskSettings:
    budget: float = setting(6.0, "Reviews an hour. Alerts go out whatever the budget.", metavar="PER_HOUR")
    policy: str = setting(
        "default",
        "What picks reviews: default, published (Meta-AAD), top-score, or a file from train-policy.",
        metavar="NAME|FILE",
    )
    pool: int = setting(10_000, "The most candidates that wait for a review.")

    def __post_init__(self) -> None:
        if not 0 <= self.budget < math.inf:
            raise UserError("--budget must be a number of reviews an hour, such as 6, or 0 for alerts only")
        if self.pool < 1:
            raise UserError("--pool must be at least 1; for no reviews, pass --budget 0")


@dataclass(frozen=True)
class PolicySettings:
    """The defaults are those of the Meta-AAD paper."""

    method: Method = setting("default", "The meta-features and the decision process to train on.")
    steps: int | None = setting(None, "Decisions to learn from. [default: 20000; published: 200000]")
    gamma: float = setting(0.6, "Discount: 0 cares for the next answer alone, near 1 for the long run.")
    anomaly_reward: float = setting(1.0, "Reward for asking about an anomaly.")
    normal_reward: float = setting(-0.1, "Reward for asking about a normal row.")
    seed: int = setting(0, "The same seed and files give the same policy.")
    score_column: str | None = setting(
        None, "The column with your own detector's scores, high for unusual. [default: an Isolation Forest's]"
    )

    @property
    def total_steps(self) -> int:
        return self.steps or {"default": 20_000, "published": 200_000}[self.method]

    def __post_init__(self) -> None:
        if not 0 <= self.gamma <= 1:
            raise UserError("--gamma must lie between 0 and 1, such as 0.6")
        if not -math.inf < self.normal_reward < self.anomaly_reward < math.inf:
            raise UserError("--anomaly-reward must exceed --normal-reward, as in 1 and -0.1")
        if (self.steps is not None and self.steps < 1) or self.seed < 0:
            raise UserError("--steps must be at least 1, and --seed at least 0")
