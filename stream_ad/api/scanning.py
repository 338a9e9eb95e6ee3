"""`stream_ad.scan`."""

import html
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_ad.api.data_frames import as_arrow, as_data_frame
from stream_ad.api.keywords import check_keywords, settings_from
from stream_ad.console.report import render_report
from stream_ad.detect.settings import DetectorSettings
from stream_ad.errors import UserError
from stream_ad.model.bundle import load_bundle
from stream_ad.offline.scan import Findings, scan_frames
from stream_ad.offline.scores import RowsRead, score_table, score_trace
from stream_ad.records import Event, Frame, Item
from stream_ad.telemetry.files import Chunk, read_batch, read_files
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.triage.settings import DeskSettings

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

PathLike = str | os.PathLike[str]
DEFAULT_SOURCE = "data"
_NOTEBOOK_HEIGHT_PX = 720


@dataclass(frozen=True, repr=False)
class Scan:
    """What a scan found. In a notebook it shows as its report."""

    findings: Findings
    files: list[Path] = field(default_factory=list)
    rows_read: list[RowsRead] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        chunks: Iterable[Chunk],
        files: Iterable[Path],
        detector: DetectorSettings,
        desk: DeskSettings,
        model: Path | None,
        keep_scores: bool = True,
    ) -> "Scan":
        bundle, read = load_bundle(model) if model else None, []

        def frames() -> Iterator[Frame]:
            for chunk in chunks:
                if keep_scores:
                    read.append(RowsRead(chunk.path, chunk.frame.source, chunk.rows, chunk.frame.times))
                yield chunk.frame

        return cls(scan_frames(frames(), detector, desk, bundle, keep_scores), list(files), read)

    @cached_property
    def items(self) -> "pd.DataFrame":
        """The alerts and the reviews, with the columns of `scan --json`."""
        return as_data_frame([item for item in self.findings.items if item.merged_into is None], Item)

    @cached_property
    def events(self) -> "pd.DataFrame":
        """Every event, routine ones too, with the columns of `scan --events`."""
        return as_data_frame(self.findings.events, Event)

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """A row for each of the input's, with the columns of `scan --scores`."""
        scores: pd.DataFrame = self.score_table().to_pandas()
        return scores

    @property
    def warnings(self) -> list[str]:
        return self.findings.warnings

    def score_table(self) -> "pa.Table":
        return score_table(self.files, self.rows_read, self.findings.scores)

    def report(self, path: PathLike) -> None:
        """Write a page to browse, which needs no server."""
        Path(path).write_text(self._page(), encoding="utf-8")

    def _page(self) -> str:
        found, sources = self.findings, self.findings.sources()
        traces = {
            it.source: score_trace(found.scores[it.source], it) for it in sources if it.source in found.scores
        }
        return render_report(found.items, sources, traces, found.warnings, found.events)

    def _repr_html_(self) -> str:
        # The sandbox keeps the page's scripts away from the notebook's.
        style = f"width:100%;height:{_NOTEBOOK_HEIGHT_PX}px;border:0"
        page = html.escape(self._page())
        return f'<iframe sandbox="allow-scripts allow-downloads" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        priorities = [item.priority for item in self.findings.items if item.merged_into is None]
        alerts, reviews = priorities.count("alert"), priorities.count("review")
        return f"Scan(alerts={alerts}, reviews={reviews}, events={len(self.findings.events)})"


def scan(
    data: "pd.DataFrame | PathLike | Iterable[PathLike]",
    *,
    source: str = DEFAULT_SOURCE,
    model: PathLike | None = None,
    **flags: Any,
) -> Scan:
    """Find the events in a DataFrame, or in one or more files.

    `flags` are those of `stream-ad scan`, such as `baseline="60s"`, `map="map.csv"` or `time_column="t"`.
    `source` names the records of a DataFrame that has no column for that.
    """
    import pandas as pd

    check_keywords(flags, (DetectorSettings, DeskSettings, ReadSettings))
    detector, reading = settings_from(flags, DetectorSettings), settings_from(flags, ReadSettings)
    if isinstance(data, pd.DataFrame):
        files, chunks = [], read_batch(as_arrow(data), source, reading, detector)
    else:
        files = [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))
        if not files:
            raise UserError("no file was given")
        chunks = read_files(files, reading, detector)
    return Scan.of(
        chunks, files, detector, settings_from(flags, DeskSettings), Path(model) if model else None
    )
