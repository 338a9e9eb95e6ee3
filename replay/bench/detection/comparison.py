"""What the detection benchmarks share: which methods run, and reading a recording whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stream_ad.errors import UserError
from stream_ad.records import Flags, Frame
from stream_ad.settings import setting
from stream_ad.telemetry.read_settings import DateOrder, ReadSettings

if TYPE_CHECKING:
    from replay.bench.detection.methods import Method


@dataclass(frozen=True)
class Comparison:
    others: bool = setting(True, "Run HalfSpaceTrees and PCA too.")
    ablation: bool = setting(False, "Also run with no ensemble, an untrained one, and no grid features.")

    def methods(self) -> dict[str, "Method"]:
        from replay.bench.detection.methods import ABLATIONS, OTHERS, OURS

        return OURS | (ABLATIONS if self.ablation else {}) | (OTHERS if self.others else {})


def files_in(paths: Iterable[Path]) -> list[Path]:
    """The files named, and those below the folders named."""
    found = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist: give the data set's folder or its files")
        found += sorted(it for it in path.rglob("*") if it.is_file()) if path.is_dir() else [path]
    return found


def read_whole(path: Path, date_order: DateOrder | None = None) -> tuple[Frame, Flags]:
    """A file of one source, and which of its rows are labelled anomalous."""
    from stream_ad.telemetry.files import read_files
    from stream_ad.telemetry.recording import join_chunks

    whole = join_chunks(list(read_files([path], ReadSettings(date_order=date_order))))
    return whole.frame, np.zeros(len(whole.frame), bool) if whole.anomalous is None else whole.anomalous
