"""What the neighbourhoods of one timeline are given to work with."""

from dataclasses import dataclass

from stream_ad.area.history import Histories
from stream_ad.model.bundle import Bundle
from stream_ad.records import Episode


@dataclass(frozen=True)
class Context:
    histories: Histories
    bundle: Bundle
    candidate_share: float
    episodes: list[Episode]  # the output
