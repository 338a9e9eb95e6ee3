"""Window scores laid over the rows of the input."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from stream_ad.detect.detector import Scored
from stream_ad.records import Flags, Floats, Ints, ScoreTrace, SourceStatus
from stream_ad.spreadsheet import as_text

COLUMNS = ["source", "row", "time", "score", "threshold", "candidate", "alert"]


class RowsRead(NamedTuple):
    """Where some consecutive records of one source came from."""

    path: Path
    source: str
    rows: Ints
    times: Floats


class RowScores(NamedTuple):
    score: Floats  # NaN until a window has ended
    threshold: Floats
    alert: Flags


def by_row(windows: Sequence[Scored], records: int) -> RowScores:
    """Each of a source's records takes the last window that ended at or before it."""
    places = np.concatenate([[-1], *(part.places for part in windows)])
    last = np.searchsorted(places, np.arange(records), side="right") - 1
    return RowScores(
        np.concatenate([[np.nan], *(part.score for part in windows)])[last],
        np.concatenate([[np.nan], *(part.threshold for part in windows)])[last],
        np.concatenate([[False], *(part.alert for part in windows)])[last],
    )


def score_trace(windows: Sequence[Scored], status: SourceStatus) -> ScoreTrace:
    times, score = (
        np.concatenate(arrays).tolist()
        for arrays in zip(*((it.times, it.score) for it in windows), strict=True)
    )
    return ScoreTrace(times, score, status.threshold or 0.0, status.limit or 1.0)


def score_table(files: Iterable[Path], read: Sequence[RowsRead], scores: dict[str, list[Scored]]) -> pa.Table:
    """In the order of the files, and of their rows."""
    totals: Counter[str] = Counter()
    for part in read:
        totals[part.source] += len(part.rows)
    columns = {source: by_row(scores.get(source, []), total) for source, total in totals.items()}
    done: Counter[str] = Counter()
    tables: dict[Path, list[pa.Table]] = {file: [] for file in files}
    for part in read:
        rows = slice(done[part.source], done[part.source] + len(part.rows))
        done[part.source] = rows.stop
        score, threshold, alert = (column[rows] for column in columns[part.source])
        arrays = [
            pa.repeat(part.source, len(part.rows)),
            part.rows,
            part.times,
            *(pa.array(column, mask=np.isnan(column)) for column in (score, threshold)),
            *(column.astype(np.int8) for column in (score > threshold, alert)),
        ]
        tables.setdefault(part.path, []).append(pa.table(arrays, names=COLUMNS))
    return pa.concat_tables([pa.concat_tables(parts).sort_by("row") for parts in tables.values() if parts])


def write_scores(path: Path, table: pa.Table) -> None:
    coded = table["source"].combine_chunks().dictionary_encode()
    sources = [as_text(source) for source in coded.dictionary.to_pylist()]
    plain = not any(character in source for source in sources for character in ',"\r\n')
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none" if plain else "needed")
    with path.open("wb") as out:
        out.write(",".join(COLUMNS).encode() + b"\n")
        pyarrow.csv.write_csv(
            table.set_column(0, "source", pa.array(sources).take(coded.indices)), out, options
        )
