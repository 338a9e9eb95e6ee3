"""Turns a time series' candidate windows into episodes for the desk's pool."""

from stream_ad.detect import explain
from stream_ad.features.extractor import Extractor
from stream_ad.features.tape import CUT, LOUDNESS, SCORE
from stream_ad.features.windows import END, SEEN, START
from stream_ad.records import Episode, episode_id

SPAN = 64  # windows. A fifth of them are candidates, and the best run speaks for them all.
_AROUND = 16


def best_candidate(
    source: str, extractor: Extractor, span: slice, limit: float, model: str
) -> Episode | None:
    """The run of candidates around the highest score in `span` of the tape."""
    tape = extractor.tape
    marks = tape.marks[span]
    score, cut = marks[:, SCORE].tolist(), marks[:, CUT].tolist()
    above = {window for window in range(len(score)) if score[window] > cut[window]}
    if not above:
        return None
    first = after = peak = max(sorted(above), key=score.__getitem__)
    while first - 1 in above:
        first -= 1
    while after in above:
        after += 1
    run = slice(span.start + first, span.start + after)
    ranked = explain.rank(tape.levels[run, LOUDNESS].max(axis=0))[: explain.TRACED_CHANNELS]
    shown = slice(run.start - _AROUND, min(run.stop + _AROUND, span.stop))
    traces, scores = explain.evidence(source, extractor, ranked, shown, limit, detailed=False)
    change = explain.largest_change(extractor, ranked[0], run)
    size = explain.amount(extractor, ranked[0], change, traces[0].expected[-1])
    start = float(marks[first, START])
    if explain.is_turning(extractor, ranked[0]):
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
        raised=float(marks[-1, SEEN]),
        end=float(marks[after - 1, END]),
        channels=[trace.channel for trace in traces],
        severity=round(score[peak] / limit, 3),
        summary=f"{source}: {traces[0].channel} {did}.",
        model=model,
        evidence=traces,
        scores=scores,
        space=explain.SPACE,
        vector=explain.vector(source, extractor, ranked[0], run, change),
    )
