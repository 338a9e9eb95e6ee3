import pytest

from stream_ad.triage.migrations import upgrade_episode
from tests.triage.support import alert, loss


@pytest.mark.parametrize(
    ("summary", "cause", "condition"),
    [
        ("no records for 15 s", "gap", True),
        ("no records for 3 days, or the clock jumped ahead", "gap", True),
        ("no records are arriving", "gap", True),
        ("records stopped arriving, and have resumed", "gap", True),
        ("the clock jumped back by 60 minutes", "jump", False),
        ("the clock jumped 19.6 days ahead for a moment", "stray", False),
        ("the reporting rate changed to 25 records a second", "rate", False),
        (
            "the channel layout changed: it added frozen; accept this item to learn the new layout",
            "layout",
            False,
        ),
        ("v_mag, frozen are missing", "missing", True),
        ("f is flagged by the status word (PMU error or no time lock), and still scored", "flagged", True),
        ("every channel is marked unusable by the status word", "rejected", True),
        ("missing is frozen", "frozen", True),
        ("freq is stuck at one value", "stuck", True),
    ],
)
def test_a_loss_of_format_1_gets_its_cause(summary, cause, condition):
    old = loss("no records for a", 0, summary=f"no records for a: {summary}.", cause="", condition=False)
    new = upgrade_episode(old)
    assert (new.cause, new.condition, new.clocked) == (cause, condition, True)


def test_other_episodes_of_format_1_get_their_flags():
    assert not upgrade_episode(alert("a", 0, space="rows:1f:8")).clocked
    assert upgrade_episode(alert("a", 0, kind="oscillation")).condition
    assert upgrade_episode(alert("a", 0)) == alert("a", 0)


def test_an_episode_with_a_cause_is_left_alone():
    episode = loss("a", 0, summary="a: freq is frozen.", cause="scale", condition=False)
    assert upgrade_episode(episode) == episode
