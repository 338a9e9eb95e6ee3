"""The options that the benchmarks on independent rows share."""

from dataclasses import dataclass

from stream_ad.errors import UserError
from stream_ad.settings import setting


@dataclass(frozen=True)
class RowBench:
    seeds: int = setting(5, "Random splits, each with networks of its own.")
    method: tuple[str, ...] = setting((), "Run only this method; repeatable.", metavar="NAME")
    steps: int | None = setting(None, "Training steps of each network method. [default: as in train]")

    def __post_init__(self) -> None:
        if self.seeds < 1:
            raise UserError("--seeds must be 1 or more")
