"""A COMTRADE record (IEEE C37.111) of phasors or RMS values as a table."""

import re
import struct
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stream_ad.errors import UserError
from stream_ad.records import Floats
from stream_ad.telemetry.messages import MAX_CHANNELS
from stream_ad.telemetry.names import describe, parse_phasor
from stream_ad.telemetry.opening import open_bytes
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.tables.table import Table

MAX_BYTES = 256 << 20
_MAX_VALUES = 32_000_000
_SAMPLE_ROWS = 5000
_COUNTS = re.compile(rb"(?i)[^\n]*\n(?:[^\n]*,[^\n]*\n)? *\d+ *, *(\d+)A *, *(\d+)D\s")
_SECTION = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?--- *file type: *(CFG|INF|HDR|DAT)[^\n]*\n")
_TIME_CODE = re.compile(r"(?im)^(?:ascii|binary(?:32)?|float32)\s+\S+\s+([-+]?)(\d+)(?:h(\d\d))? *,")
_VALUE_BYTES = {"BINARY": 2, "BINARY32": 4, "FLOAT32": 4}
# The schema for synchrophasors writes a channel's phase and part as two letters, such as Am and Aa.
_PARTS = {"m": "mag", "a": "ang", "r": "real", "i": "imag"}
_PHASES = {"+": "pos", "p": "pos", "1": "pos", "-": "neg", "2": "neg", "0": "zero", "z": "zero"}


def is_comtrade(start: bytes) -> bool:
    return bool(_COUNTS.match(start))


def sibling(path: Path, old: str, new: str) -> Path | None:
    """The other half of a record, such as the .cfg of a .dat."""
    found = (
        path.with_name(re.sub(rf"(?i)\.{old}(?=(\.\w+)?$)", f".{it}", path.name)) for it in (new, new.upper())
    )
    return next((it for it in found if it != path and it.is_file()), None) if path.name else None


def _whole(path: Path) -> bytes:
    with open_bytes(path) as file:
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise UserError(f"a COMTRADE file may have {MAX_BYTES >> 20} MiB; export a shorter stretch")
    return data


def _halves(path: Path) -> tuple[bytes, bytes]:
    """The configuration and the data, from two files or from the sections of one."""
    parts = _SECTION.split(whole := _whole(path), maxsplit=4)
    if sections := dict(zip(map(bytes.upper, parts[1::2]), parts[2::2], strict=True)):
        return sections.get(b"CFG", b""), sections.get(b"DAT", b"")
    if not (data := sibling(path, "cfg", "dat")):
        raise UserError("it is a COMTRADE configuration, and the .dat file of the same name is not beside it")
    return whole, _whole(data)


def _record(config: str, data: bytes, encoding: str) -> Any:
    """The library trusts the configuration's counts, and fills what is missing with zeros."""
    import comtrade

    counts = _COUNTS.match(config.encode())
    if not counts or (width := int(counts[1]) + int(counts[2])) > MAX_CHANNELS:
        raise UserError(f"a COMTRADE configuration must list at most {MAX_CHANNELS:,} channels; split it")
    try:
        (described := comtrade.Cfg(ignore_warnings=True)).read(config)
        samples, size = described.sample_rates[-1][1], _VALUE_BYTES.get(described.ft.upper())
        row_bytes = 8 + (size or 0) * described.analog_count + 2 * -(-described.status_count // 16)
        present = len(data) // row_bytes if size else len(re.findall(rb"(?m)^ *\d", data))
        if not 0 < samples <= present:
            raise UserError(f"its data has {present:,} of {samples:,} samples; export or copy it again")
        if samples * width > _MAX_VALUES:
            raise UserError(f"a COMTRADE record may have {_MAX_VALUES:,} values; export a shorter stretch")
        record = comtrade.Comtrade(ignore_warnings=True, use_numpy_arrays=True, use_double_precision=True)
        record.read(config, data[: samples * row_bytes] if size else data.decode(encoding))
    except (comtrade.ComtradeError, ValueError, TypeError, LookupError, struct.error) as error:
        raise UserError(f"it cannot be read as COMTRADE ({error}); export it again") from None
    return record


def _name(channel: Any) -> str:
    name, written = channel.name.strip(), channel.ph.strip().lower()
    is_part = len(written) == 2 and written[1] in _PARTS and written != "ca"
    is_part |= written == "ca" and describe("x", channel.uu.strip()).role == "angle"
    phase = _PHASES.get(written[0], written[0]) if is_part else written
    if phase in ("a", "b", "c", "ab", "bc", "ca", *_PHASES.values()) and not parse_phasor(name).phase:
        name += f"_{phase}" if describe(name).quantity else f"_phase_{phase}"
    return f"{name}_{_PARTS[written[1]]}" if is_part else str(name)


def _is_waveform(values: Floats, times: Floats, line_hz: float) -> bool:
    """A waveform is sampled faster than any phasor is reported, and crosses zero in every cycle."""
    cycles = (times[-1] - times[0]) * line_hz
    return bool(len(times) > 4.5 * cycles and np.count_nonzero(np.diff(values > 0)) > cycles / 2)


def open_comtrade(path: Path, settings: ReadSettings) -> Table:
    config, data = _halves(path)
    record = _record(text := config.decode(settings.encoding), data, settings.encoding)
    times, line_hz = np.asarray(record.time), record.frequency or 50.0
    analogs = [
        (_name(channel), channel.uu.strip(), values)
        for channel, values in zip(record.cfg.analog_channels, record.analog, strict=True)
        if not _is_waveform(values, times, line_hz)
    ]
    waveforms = record.analog_count - len(analogs)
    if not any(np.nanmax(np.abs(values), initial=0) for *_, values in analogs):
        raise UserError("it is COMTRADE with waveforms only; export phasors or RMS values from it")
    states = [(name, "", it) for name, it in zip(record.status_channel_ids, record.status, strict=True)]
    start = record.start_timestamp.replace(tzinfo=UTC)
    start_s, zone = (start.timestamp() if start.year > 1900 else 0.0), None
    if code := _TIME_CODE.search(text):
        start_s, zone = start_s - int(code[1] + "1") * (3600 * int(code[2]) + 60 * int(code[3] or 0)), "UTC"
    stamps = round(start_s * 1e6) + np.round(times * 1e6).astype(np.int64)
    names, units, columns = zip(*analogs, *states, strict=True)
    arrays = [pa.array(stamps, pa.timestamp("us", zone)), *(pa.array(it, pa.float64()) for it in columns)]
    batch = pa.RecordBatch.from_arrays(arrays, ["time", *names])
    form = "COMTRADE" + f", without its {waveforms} waveforms" * bool(waveforms)
    return Table(form, ["time", *names], ["", *units], batch[:_SAMPLE_ROWS], lambda _: iter([batch]))
