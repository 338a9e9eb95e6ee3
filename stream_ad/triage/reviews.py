"""Spends the budget: goes down the policy's ranking, past what the analyst has seen already."""

from collections import Counter

import numpy as np

from stream_ad.records import Flags
from stream_ad.triage import relations
from stream_ad.triage.ledger import Group, Ledger, Member
from stream_ad.triage.policy.network import Policy
from stream_ad.triage.policy.ranking import rank
from stream_ad.triage.pool import Pool
from stream_ad.triage.repeats import Repeats

COMPANION_OVER_CUT = 2.0  # a fifth of all windows pass the cut, but noise seldom doubles it
COMPANION_SHARE = 0.5  # of the reviewed candidate's severity
MOST_COMPANIONS = 200  # keeps a review's cost level in a fleet of thousands
CHANCE_SPANS = 40  # spans beside the moment, over which chance coincidences are counted
CHANCE_SIGMAS = 4  # of a Poisson count


class Reviewer:
    def __init__(
        self, policy: Policy | None, pool: Pool, ledger: Ledger, counts: Counter[str], repeats: Repeats
    ) -> None:
        self._repeats = repeats
        self._policy, self._pool, self._ledger, self._counts = policy, pool, ledger, counts

    def pick(self, space: str, wanted: int, arrived_by: float) -> list[Group]:
        """Up to `wanted` reviews from one ranking. Whatever it looks at leaves the pool."""
        rows = self._pool.spaces[space].all
        ready = rows["arrived"] <= arrived_by
        order = np.flatnonzero(ready)  # a prefix, as the clock never runs backwards
        vectors, scores = rows["vector"][: len(order)], rows["score"][: len(order)]
        policy = self._policy if len(order) > wanted else None
        gone, reviews = np.zeros(len(rows), bool), list[Group]()
        for row in rank(policy, vectors, scores, self._ledger.judged_items(space, vectors.shape[1])):
            if gone[row]:
                continue
            gone[row] = True
            member = Member.of(self._pool.episode(rows["serial"][row]))
            if self._is_news(member):
                reviews.append(self._open(member, rows, row, gone))
                if len(reviews) == wanted:
                    break
        self._pool.drop(space, gone)
        return reviews

    def _is_news(self, member: Member) -> bool:
        ledger, start = self._ledger, member.episode.start
        if known := ledger.episodes.get(member.episode.id):
            return known.demoted and known.episode.priority == "alert"  # a demoted alert's second chance
        if relations.is_covered(ledger.index, member):
            self._counts["covered"] += 1
            return False
        if self._repeats.demote_candidate(member):
            return False
        if review := relations.continued_review(ledger, member):
            review.reviewed_span = (min(review.reviewed_span[0], start), max(review.reviewed_span[1], start))
            ledger.save(review)
            self._counts["covered"] += 1
        return review is None

    def _open(self, member: Member, rows: np.ndarray, row: int, gone: Flags) -> Group:
        ledger, episode = self._ledger, member.episode
        similar = ledger.similar(member)
        demoted = ledger.episodes.get(episode.id)
        reason = self._reason(similar, float((rows["score"] > rows["score"][row]).mean()), demoted)
        group = ledger.add_group(ledger.free_id(episode), "review", reason)
        group.similar, group.reviewed_span = similar, (episode.start, episode.end)
        group.raised = float(rows["raised"][rows["source"] == rows["source"][row]].max())
        member.serial = demoted.serial if demoted else 0
        ledger.move([member, *self._companions(member, rows, row, gone)], group)
        return group

    def _companions(self, member: Member, rows: np.ndarray, row: int, gone: Flags) -> list[Member]:
        """The same event as other sources saw it."""
        if not member.episode.clocked:
            return []
        apart_s, together_s = np.abs(rows["start"] - member.episode.start), relations.together_s(member)
        strong = (rows["over_cut"] >= COMPANION_OVER_CUT) & (
            rows["score"] >= rows["score"][row] + np.log(COMPANION_SHARE)
        )
        with_it = strong & (apart_s <= together_s) & ~gone
        # In a fleet some noise always coincides, so there must be more of them than chance would give.
        by_chance = (
            np.count_nonzero(strong & (apart_s > together_s) & (apart_s <= (CHANCE_SPANS + 1) * together_s))
            / CHANCE_SPANS
        )
        if np.count_nonzero(with_it) <= by_chance + CHANCE_SIGMAS * by_chance**0.5:
            return []
        found = np.flatnonzero(with_it)
        found = found[np.argsort(-rows["score"][found], kind="stable")[:MOST_COMPANIONS]]
        gone |= with_it
        episodes = map(self._pool.episode, rows["serial"][found])
        return [Member.of(episode) for episode in episodes if episode.id not in self._ledger.episodes]

    def _reason(self, similar: list[str], outscored: float, demoted: Member | None) -> str:
        if demoted:
            original = self._ledger.groups[demoted.group]
            return f"Repeat {original.repeats} of item {original.id}, whose dismissal may be wrong."
        if similar and self._ledger.items[similar[0]].verdict == "anomaly":
            return f"It resembles item {similar[0]}, which was judged an anomaly."
        if not outscored:
            return "It has the highest score of the waiting candidates."
        standing = f"Its score is in the top {max(outscored, 0.01):.0%} of the waiting candidates"
        if similar:
            return f"{standing}, and it differs enough from dismissed item {similar[0]} to ask again."
        return f"{standing}, and nothing like it has been judged."
