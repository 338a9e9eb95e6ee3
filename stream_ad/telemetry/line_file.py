"""A file in InfluxDB's line protocol, read as its lines would be from Kafka."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stream_ad.errors import UserError
from stream_ad.telemetry.formats.influx import LineProtocol
from stream_ad.telemetry.joining.files import joined_chunks
from stream_ad.telemetry.joining.quality import with_quality_applied
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.telemetry.opening import line_blocks, open_text
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.recording import Chunk, Reading, Recording

# Blank lines, comments, and what `influx_inspect export` puts above the points.
_NOT_A_POINT = re.compile(r"\s*(#|```|$|CREATE DATABASE )")


def _chunks(path: Path, source: str, settings: ReadSettings) -> Iterator[Chunk]:
    fields = MessageSettings(settings.source_column or "source", ignored_fields=settings.ignore_column)
    lines, first = LineProtocol(fields, default_source=source), 1
    good_codes: defaultdict[str, dict[str, float]] = defaultdict(dict)
    with open_text(path, settings.encoding) as text:
        for block in line_blocks(text):
            points = {
                at: it.encode()
                for at, it in enumerate(block.split("\n"), first)
                if not _NOT_A_POINT.match(it)
            }
            frames, rejects = lines.decode([None] * len(points), list(points.values()), None)
            if rejects:
                raise UserError(
                    f"line {list(points)[rejects[0].message]}: {rejects[0].reason}; mend or remove it"
                )
            for frame in frames:
                yield Chunk(
                    with_quality_applied(frame, good_codes[frame.source]), path, np.arange(len(frame))
                )
            first += block.count("\n")


def open_line_protocol(path: Path, source: str, settings: ReadSettings) -> Recording:
    reading = Reading(
        "InfluxDB's line protocol", "each line's last field", "an epoch", "the tag source, station or pmu"
    )
    return Recording(reading, joined_chunks(_chunks(path, source, settings)), one_source=False)
