"""Which phasors are voltages and which currents, for records whose names do not say it.

A record carries no units, so it gets one text field with a V or an A for each magnitude, in sorted order.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from stream_ad.records import Frame, Layout
from stream_ad.telemetry.messages import MAX_TEXT_LENGTH
from stream_ad.telemetry.names import describe

FIELD = "phasor_types"


def _magnitudes(layout: Layout) -> list[str]:
    return sorted(name for name in layout.channels if name.endswith("_mag"))


def type_letters(layout: Layout, units: Mapping[str, str]) -> str:
    """Empty if the names tell it all."""
    found = {name: units.get(name, "-") for name in _magnitudes(layout)}
    is_told = all(
        it == "-" or describe(name).quantity == describe(name, it).quantity for name, it in found.items()
    )
    return "" if is_told else "".join(found.values())[:MAX_TEXT_LENGTH]


def with_types(frame: Frame, letters: str) -> Frame:
    if not letters:
        return frame
    return replace(
        frame, layout=Layout(frame.layout.channels, (FIELD,)), text=np.full((len(frame), 1), letters, object)
    )


@lru_cache(maxsize=4096)
def _units(layout: Layout, letters: str) -> dict[str, str]:
    return {name: it for name, it in zip(_magnitudes(layout), letters, strict=False) if it in "VA"}


def stated_types(frame: Frame) -> dict[str, str]:
    """The units that a frame's field gives, if it has one."""
    if frame.text is None or frame.layout.text_channels != (FIELD,) or not len(frame):
        return {}
    return _units(frame.layout, frame.text[-1, 0])
