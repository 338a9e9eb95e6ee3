"""Turns a time series' candidate windows into episodes for the desk's pool."""

from stream_ad.detect.leading import TRACED_CHANNELS, rank
from stream_ad.detect.series import evidence, wording
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import CUT, PEAK_Z, SCORE
from stream_ad.features.summary import END, SEEN, START
from stream_ad.records import Episode, episode_id

SPAN = 64  # windows. A fifth of them are candidates, and the best run speaks for them all.
_AROUND = 16  # windows of evidence on each side


def best_candidate(
    source: str, extractor: Extractor, span: slice, limit: float, model: str
) -> Episode | None:
    """The run of candidates around the highest score in `span` of the history."""
    history = extractor.history
    meta = history.meta[span]
    score, cut = meta[:, SCORE].tolist(), meta[:, CUT].tolist()
    above = {window for window in range(len(score)) if score[window] > cut[window]}
    if not above:
        return None
    first = after = peak = max(sorted(above), key=score.__getitem__)
    while first - 1 in above:
        first -= 1
    while after in above:
        after += 1
    run = slice(span.start + first, span.start + after)
    ranked = rank(history.levels[run, PEAK_Z].max(axis=0))[:TRACED_CHANNELS]
    shown = slice(run.start - _AROUND, min(run.stop + _AROUND, span.stop))
    traces, scores = evidence.traces(source, extractor, ranked, shown, limit, detailed=False)
    change = evidence.largest_change(extractor, ranked[0], run)
    size = wording.amount(extractor, ranked[0], change, traces[0].expected[-1])
    start = float(meta[first, START])
    if wording.is_turning(extractor, ranked[0]):
        did = f"turned {size} {'faster' if change > 0 else 'slower'} than usual"
    else:
        did = f"was {size} {'above' if change > 0 else 'below'} its usual level"
    return Episode(
        id=episode_id(source, start, "candidate"),
        revision=0,
        source=source,
        priority="review",
        kind="unexplained",
        state="closed",
        start=start,
        raised=float(meta[-1, SEEN]),
        end=float(meta[after - 1, END]),
        channels=[trace.channel for trace in traces],
        severity=round(score[peak] / limit, 3),
        summary=f"{source}: {traces[0].channel} {did}.",
        model=model,
        evidence=traces,
        scores=scores,
        space=evidence.SPACE,
        vector=evidence.vector(source, extractor, ranked[0], run, change),
    )
