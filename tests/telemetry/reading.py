"""Small files for the reader's tests."""

from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.recording import join_chunks


def by_source(chunks):
    sources = {}
    for chunk in chunks:
        sources.setdefault(chunk.frame.source, []).append(chunk)
    return {source: join_chunks(parts) for source, parts in sources.items()}


def read(path, **settings):
    """The file's one source as one chunk."""
    (chunk,) = by_source(read_files([path], ReadSettings(**settings))).values()
    return chunk


def written(folder, text, name="pmu.csv"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
