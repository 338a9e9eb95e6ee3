"""The names that format 1 gave to the fields of the tables, for the migrations of snapshots and bundles."""

from collections.abc import Mapping

import numpy as np

BASELINE_NAMES = {
    "peers": "peer_group",
    "mixed": "regression_row",
    "unit": "peer_unit",
    "gain": "peer_gain",
    "aside": "reference_offset",
    "learnt": "learnt_windows",
    "noted": "newest_count",
    "noted_squares": "newest_squares",
    "ripe": "pending_count",
    "ripe_squares": "pending_squares",
    "fast": "fast_mean",
    "smooth": "smooth_mean",
    "mid": "recent_level",
    "slow": "long_level",
    "apart": "peer_offset",
    "usually_apart": "usual_peer_offset",
    "rough": "roughness",
    "usually_rough": "usual_roughness",
    "missed": "missed_windows",
}
READING_NAMES = {"can_freeze": "stuck_records", "to_degrees": "gain", "doubt": "flag"}


def renamed(table: np.ndarray, names: Mapping[str, str], **added: np.ndarray | float) -> np.ndarray:
    """A table with some fields under new names, and others added or replaced."""
    columns = {names.get(name, name): table[name] for name in table.dtype.names or ()}
    columns |= {name: np.asarray(values) for name, values in added.items()}
    fresh = np.zeros(len(table), [(name, it.dtype, it.shape[1:]) for name, it in columns.items()])
    for name, values in columns.items():
        fresh[name] = values
    return fresh


def split_spectra(tracks: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    names = {"intact": "unbroken_windows", "spectra": "learnt_spectra", "tone": "tone_z"}
    return renamed(tracks, names, power=spectra[:, 0], usual_power=spectra[:, 1], evidence=spectra[:, 2])
