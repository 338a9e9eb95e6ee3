"""A source's state as it is stored, and the migrations from earlier formats."""

from typing import Any

import numpy as np
from msgspec import Struct

from stream_ad.detect.rows import RowSource
from stream_ad.detect.series.source import SeriesSource
from stream_ad.features.format_1 import BASELINE_NAMES, READING_NAMES, renamed, split_spectra
from stream_ad.packing import StoredFormat, stored_array
from stream_ad.records import Shelve


class Snapshot(Struct):
    source: SeriesSource | RowSource | None = None
    shelve: Shelve | None = None  # given before the source's first record


def _windower_2(old: Any) -> Any:
    signals, sums, summary = (stored_array(old[name]) for name in ("signals", "sums", "summary"))
    angle, rectangular = signals["form"] >= 2, signals["other_part"] >= 0
    samples = np.zeros((len(sums), 5))
    samples[:, : len(summary) - 5] = summary[5:].T
    sum_names = {"sample": "sample_total", "in_sample": "sample_count", "doubt": "flag", "doubted": "flagged"}
    return old | {
        "readings": renamed(
            signals, READING_NAMES, form=np.where(rectangular, 2 + angle, signals["form"] == 1)
        ),
        "signals": renamed(signals, {}, form=np.maximum(signals["form"] - 1, 0)),
        "sums": renamed(sums, sum_names, samples=samples),
        "window": renamed(stored_array(old["cut"]), {"sample": "samples"}),
    }


def _extractor_2(old: Any) -> Any:
    tracks, features = stored_array(old["tracks"]), stored_array(old["features"])
    source_names = {
        "listens": "has_spectra",
        "lost_windows": "outage_windows",
        "gate": "open_z",
        "unrest": "recent_step_z",
        "jolted": "new_onset",
        "last_begun": "last_onset",
    }
    hold_names = {
        "held": "held_windows",
        "calm": "calm_windows",
        "loudest": "peak_z",
        "slack": "slack_z",
        "away": "distance",
    }
    return old | {
        "windower": _windower_2(old["windower"]),
        "history": old["tape"] | {"meta": old["tape"]["marks"]},
        "source": renamed(stored_array(old["watch"]), source_names),
        "baselines": renamed(tracks, BASELINE_NAMES),
        "spectra": split_spectra(tracks, stored_array(old["spectra"])),
        "holds": renamed(tracks, hold_names),
        "outages": renamed(
            tracks, {"lost": "windows", "doubt": "flag", "lost_from": "start", "lost_until": "end"}
        ),
        "regression": old["mixing"],
        "z": features[0],
        "peak_z": features[1],
        "unfitted": old["baseline"],
    }


def _acceptance_2(old: Any) -> Any:
    levels = {BASELINE_NAMES[name]: values for name, values in old["levels"].items()}
    former = {"channels": old["channels"], "levels": levels, "usual_power": old["spectra"]}
    return {"item": old["item"], "former": former}


def _to_format_2(old: Any) -> Any:
    if old["type"] == "shelve":
        return {"shelve": old}
    if old["type"] == "series":
        old["intake"] |= {"sequencer": old["intake"]["clock"], "late_channels": old["intake"]["strangers"]}
        old["extractor"] = old["extractor"] and _extractor_2(old["extractor"])
        old["acceptances"] = [_acceptance_2(it) for it in old["acceptances"]]
        old["outages"] = old["losses"]
    return {"source": old}


SNAPSHOT = StoredFormat("detector snapshot", Snapshot, [_to_format_2])
