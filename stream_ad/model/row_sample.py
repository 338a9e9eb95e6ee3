"""The training rows of a table, gathered in bounded memory."""

from collections.abc import Iterable

import numpy as np

from stream_ad.errors import UserError
from stream_ad.frames import joined
from stream_ad.records import Frame, Ints

MAX_VALUES = 20_000_000


def join(frames: list[Frame]) -> Frame:
    """One frame from several of the same layout."""
    for frame in frames:
        if frame.layout != frames[0].layout:
            raise UserError(f"{frame.source} and {frames[0].source} have different columns: use them apart")
    return joined(frames, frames[0].layout)


def gather(frames: Iterable[Frame], random: np.random.Generator) -> Frame:
    """All rows, or an even random sample of them if they hold more than `MAX_VALUES`."""
    kept: list[Frame] = []
    share, values = 1.0, 0
    for frame in frames:
        width = sum(map(len, frame.layout))
        kept.append(frame if share == 1 else frame.take(random.random(len(frame)) < share))
        values += len(kept[-1]) * width
        while values > MAX_VALUES:
            kept = [part.take(random.random(len(part)) < 0.5) for part in kept]
            share, values = share / 2, sum(map(len, kept)) * width
    if not values:
        raise UserError("there are no normal rows to train on: check the files and their label column")
    return join(kept)


def text_columns(frame: Frame) -> list[list[str]]:
    return [] if frame.text is None else frame.text.T.tolist()


def distinct(rows: Frame) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and which of those each row equals."""
    columns = [rows.values]
    for words in text_columns(rows):
        codes: dict[str, int] = {}
        columns.append(np.array([[codes.setdefault(word, len(codes)) for word in words]], np.float64).T)
    table = np.ascontiguousarray(np.hstack(columns))
    whole_rows = table.view(f"V{table.itemsize * table.shape[1]}").ravel()
    _, first, kinds = np.unique(whole_rows, return_index=True, return_inverse=True)
    return first, kinds
