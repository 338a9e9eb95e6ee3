"""A model as it is stored and rolled out: weights, calibration, layouts and the sources' scaling."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.model.rows import RowModel, RowModelState
from stream_ad.model.windows import Scorer, WindowModel, WindowModelState
from stream_ad.packing import pack, unpack, write_atomically
from stream_ad.records import Layout

KIND, FORMAT = "model bundle", 1
SHIPPED = "grid.model"


class BundleState(Struct, frozen=True, kw_only=True):
    windows: WindowModelState | None = None
    window_records: int | None = None
    layouts: list[Layout] = []  # of the time series that it was trained on
    sources: dict[str, bytes] = {}  # their fitted baselines, as detector snapshots
    rows: list[RowModelState] = []


def fits(trained: Layout, layout: Layout) -> bool:
    """Most channels are shared, so that a firmware update does not take a source from its model."""
    known, given = {*trained.channels, *trained.text_channels}, {*layout.channels, *layout.text_channels}
    return 2 * len(known & given) > max(len(known), len(given))


@dataclass(frozen=True)
class Bundle:
    version: str
    score: Scorer
    window_records: int | None = None
    layouts: list[Layout] = field(default_factory=list)
    sources: dict[str, bytes] = field(default_factory=dict)
    rows: list[RowModel] = field(default_factory=list)

    def row_model(self, layout: Layout) -> RowModel | None:
        return next((model for model in self.rows if fits(model.layout, layout)), None)

    def fits(self, layout: Layout) -> bool:
        return self.row_model(layout) is not None or any(fits(trained, layout) for trained in self.layouts)


def _open(data: bytes) -> Bundle:
    state = unpack(KIND, FORMAT, data, BundleState)
    return Bundle(
        hashlib.blake2b(data, digest_size=5).hexdigest(),
        WindowModel(state.windows) if state.windows else shipped_bundle().score,
        state.window_records,
        state.layouts,
        state.sources,
        [RowModel.from_state(model) for model in state.rows],
    )


@cache
def shipped_bundle() -> Bundle:
    """The ensemble for sources that come with no model. Its features are the same for every layout."""
    return _open(files(__package__).joinpath(SHIPPED).read_bytes())


def load_bundle(path: Path) -> Bundle:
    try:
        return _open(path.read_bytes())
    except UserError as error:
        raise UserError(f"{path}: {error}; `stream-ad train` writes models") from error


def save_bundle(path: Path, state: BundleState) -> Bundle:
    data = pack(KIND, FORMAT, state)
    write_atomically(path, data)
    return _open(data)
