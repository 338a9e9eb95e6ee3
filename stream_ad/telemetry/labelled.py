"""A table whose rows are labelled normal or anomalous, read whole."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_ad.errors import UserError
from stream_ad.frames import joined
from stream_ad.records import Flags, Frame, Ints
from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.read_settings import ReadSettings


class LabelledTable(NamedTuple):
    name: str
    rows: Frame
    anomalous: Flags

    def take(self, rows: Ints | Flags) -> "LabelledTable":
        return LabelledTable(self.name, self.rows.take(rows), self.anomalous[rows])


def read_labelled_table(path: Path, reading: ReadSettings) -> LabelledTable:
    chunks = list(read_files([path], reading))
    labels = [chunk.anomalous for chunk in chunks if chunk.anomalous is not None]
    if len(labels) < len(chunks):
        raise UserError(f"{path} has no label column: give a table that marks its anomalous rows")
    first = chunks[0].frame
    if other := next((it.frame for it in chunks if it.frame.layout != first.layout), None):
        raise UserError(f"{other.source} and {first.source} have different columns: use them apart")
    return LabelledTable(
        first.source, joined([it.frame for it in chunks], first.layout), np.concatenate(labels)
    )
