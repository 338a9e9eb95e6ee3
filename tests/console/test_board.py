import json

from stream_ad.console.board import RECENT_SCORES, Board
from stream_ad.records import DeskStatus, Shelve
from tests.console.support import make_item, make_status


def ids(board):
    return [json.loads(item)["id"] for item in board.queue_json()]


def test_a_full_board_drops_closed_items_before_open_ones():
    board = Board(max_items=3)
    board.put_items([make_item("open", state="open"), *(make_item(f"n{n}") for n in range(9))])
    assert sorted(ids(board)) == ["n7", "n8", "open"]
    board.put_items(make_item(f"o{n}", state="open") for n in range(5))
    assert len(ids(board)) == 3


def test_the_board_is_bounded_in_bytes():
    board = Board(max_bytes=50_000)
    board.put_items(make_item(f"n{n}") for n in range(50))
    assert 30_000 < sum(map(len, board.queue_json())) <= 50_000
    assert ids(board)[-1] == "n49"


def test_a_page_is_sent_only_what_changed_unless_the_server_restarted():
    board = Board(max_items=2)
    board.put_items([make_item("a"), make_item("b")])
    first = board.changes("", 0)
    board.put_items([make_item("a")])  # a replay repeats revisions
    assert board.changes(first.board, first.cursor).rows == []
    board.put_items([make_item("c")])
    later = board.changes(first.board, first.cursor)
    assert [json.loads(bytes(row))["id"] for _, row in later.rows] == ["c"]
    assert [json.loads(bytes(row))["id"] for serial, row in first.rows if serial < later.oldest] == ["a"]
    assert len(board.changes("an earlier board", 99).rows) == 2


def test_recent_scores_are_bounded_follow_the_clock_and_go_with_their_source():
    board = Board()
    for time in range(2 * RECENT_SCORES):
        board.put_sources([make_status(time=time)] * 2)
    assert board.scores(["bus-7"])["bus-7"].times == list(range(RECENT_SCORES, 2 * RECENT_SCORES))
    board.put_sources([make_status(time=5)])
    assert board.scores(["bus-7"])["bus-7"].times == [5]
    board.put_sources([])
    assert (board.sources(), board.scores(["bus-7"])) == ([], {})


def test_a_shelve_is_shown_until_the_detector_says_that_it_is_over():
    board, shelve = Board(), Shelve(source="bus-7", rows=30, time=1.0)
    figures = {"budget_left": 0, "pool": 0, "open_items": 0, "verdicts": 0, "demoted": 0}
    board.put_desk(DeskStatus(budget_per_hour=0, shelves=[shelve], **figures))
    board.put_sources([make_status(state="shelved")])
    assert board.shelves() == [shelve]
    board.put_sources([make_status()])
    assert board.shelves() == []
