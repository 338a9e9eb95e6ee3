import pytest
from msgspec import structs
from playwright.sync_api import expect

from stream_ad.console.report import render_report
from stream_ad.records import Accept, Acknowledge, DeskStatus, Measured, ScoreTrace, Shelve, Trace, Verdict
from tests.console.browser_support import exported, press
from tests.console.support import MARKUP, START, make_event, make_item, make_status, unsigned


def test_the_queue_is_worked_by_keyboard(page, console):
    review = make_item(
        "r1", START + 99, priority="review", state="open", similar=["a1"], reason="Unlike any seen."
    )
    console.board.put_items([review, make_item()])
    page.goto(console.url)
    expect(page.locator("#item h1")).to_have_text("Frequency fell (a1).")  # alerts come first
    expect(page.locator("#item canvas")).to_have_count(2)
    page.fill("#author", "day shift")
    page.keyboard.press("Enter")
    press(page, "x", "Acknowledged")
    page.keyboard.type("jcan unusual run\n")  # letters in a note are not commands
    expect(page.locator("#item")).to_contain_text("Unlike any seen.")
    expect(page.locator("#item .related")).to_contain_text("Frequency fell (a1).")
    press(page, "n", "Marked r1 normal")
    expect(page.locator("#outcome")).to_contain_text("waiting for the desk")
    press(page, "a", "Marked r1 anomaly")
    press(page, "z", "is normal again")
    press(page, "z", "taken back")
    page.keyboard.press("b")
    press(page, "Enter", "accepted")
    press(page, "z", "restored")
    page.keyboard.press("s")
    press(page, "Enter", "Shelved bus-7 for 1h")
    press(page, "z", "back in service")
    assert [unsigned(it) for it in console.sent] == [
        Acknowledge(id="a1"),
        Verdict(id="r1", verdict="normal", note="an unusual run"),
        Verdict(id="r1", verdict="anomaly"),
        Verdict(id="r1", verdict="normal"),
        Verdict(id="r1", verdict=None),
        Accept(id="r1", episodes=["episode-r1"], sources=["bus-7"]),
        Accept(id="r1", episodes=["episode-r1"], sources=["bus-7"], undo=True),
        Shelve(source="bus-7", seconds=3600),
        Shelve(source="bus-7"),
    ]
    assert {(it.by, getattr(it, "revision", 1)) for it in console.sent} == {("day shift", 1)}


def test_arrivals_keep_the_selection_and_the_note_being_typed(page, console):
    console.board.put_items([make_item(state="open")])
    page.goto(console.url)
    page.fill("#note", "half a thou")
    console.board.put_desk(
        DeskStatus(budget_per_hour=6, budget_left=4, pool=9, open_items=2, verdicts=0, demoted=0)
    )
    console.board.put_items([make_item("a2", START + 60, state="open"), make_item(revision=2, repeats=3)])
    expect(page.locator("#outcome")).to_contain_text("3 repeats demoted")
    expect(page.locator("#counters")).to_contain_text("4 of 6/h")
    expect(page).to_have_title("(2) stream-ad")
    expect(page.locator("#item h1")).to_contain_text("a1")
    expect(page.locator("#note")).to_have_value("half a thou")
    expect(page.locator("#note")).to_be_focused()
    console.board.put_items([make_item(revision=3, merged_into="a2")])
    expect(page.locator("#item h1")).to_contain_text("a2")
    expect(page.locator("#items [role=option]")).to_have_count(1)
    expect(page.locator("#note")).to_have_value("half a thou")


def test_trouble_is_shown_not_hidden(page, start_console):
    def fail(feedback):
        raise TimeoutError("no broker")

    console = start_console(submit=fail)
    console.board.put_items([make_item()])
    console.ready = False
    page.goto(console.url)
    expect(page.locator("#banner")).to_contain_text("not reading telemetry")
    press(page, "a", "Not confirmed")
    expect(page.locator("#outcome")).to_have_text("No verdict yet · not confirmed")
    page.context.set_offline(True)
    expect(page.locator("#banner")).to_contain_text("may be out of date")
    console.ready = True
    page.context.set_offline(False)
    expect(page.locator("#banner")).to_be_hidden()


def test_ten_thousand_items_are_filtered_and_only_those_in_sight_drawn(page, console):
    first = make_item(evidence=[], scores=None)
    console.board.put_items(
        structs.replace(first, id=f"n{n:05}", raised=START + n, verdict=None if n % 10 else "normal")
        for n in range(10_000)
    )
    page.goto(console.url)
    expect(page.locator("#shown")).to_have_text("9,000 of 10,000 items")
    page.keyboard.press("End")
    expect(page.locator("#item code")).to_have_text("n00001")
    expect(page.locator("#items [aria-selected=true]")).to_be_in_viewport()
    assert page.locator("#items [role=option]").count() < 40
    page.get_by_text("History").click()
    page.keyboard.type("/n001")
    expect(page.locator("#shown")).to_have_text("10 of 10,000 items")


def test_the_page_works_behind_a_token(browser, start_console):
    console = start_console(token="secret")
    console.board.put_items([make_item()])
    with browser.new_context(http_credentials={"username": "", "password": "secret"}) as context:
        page = context.new_page()
        page.goto(f"{console.url}/#queue/a1")
        page.click("#anomaly")
        expect(page.locator("#toast")).to_contain_text("Marked")
    assert list(map(unsigned, console.sent)) == [Verdict(id="a1", verdict="anomaly")]


def test_a_page_of_another_site_cannot_post(page, console, start_console):
    console.board.put_items([make_item()])
    page.goto(f"{start_console().url}/healthz")
    post = """url => fetch(url, {method: "POST", mode: "no-cors", body: '{"verdict": "normal"}'})"""
    page.evaluate(f"url => ({post})(url).catch(() => null)", f"{console.url}/api/queue/a1/verdict")
    assert console.sent == []


def test_the_live_fleet_puts_trouble_first(page, console):
    for step in range(3):
        silent = make_status("z", state="silent", detail="nothing for 40 s", score=None)
        console.board.put_sources([make_status(time=START + step, completeness=0.9996), silent])
    page.goto(f"{console.url}/#fleet")
    rows = page.locator("#sources [role=option]")
    expect(rows).to_contain_text(["nothing for 40 s", "30/s99.9%"])
    rows.last.click()
    expect(page.locator("#source canvas")).to_have_count(1)


@pytest.fixture
def open_report(page, tmp_path):
    def show(items, sources=(), scores=None, **more):
        (tmp_path / "report.html").write_text(render_report(items, list(sources), scores or {}, **more))
        page.goto((tmp_path / "report.html").as_uri())

    return show


def test_names_and_notes_stay_text_in_the_report_and_its_export(page, open_report):
    name = f"{MARKUP} $script <!-- 50% a&b+c"
    item = make_item(sources=[name], channels=["=1+1"], summary=name, note=' @SUM(1);-2 "é"', start=-5.0)
    scores = {name: ScoreTrace([0, 1, 2], [1, 30, 1], 1, 3)}
    open_report([item, make_item("gone", merged_into="a1")], [make_status(name)], scores)
    expect(page.locator("#item h1")).to_have_text(name)
    expect(page.locator("#anomaly")).to_be_hidden()
    (row,) = exported(page)
    assert (row["summary"], row["channels"], row["start"]) == (name, "'=1+1", "-5")
    assert row["note"] == "' @SUM(1);'-2 \"é\""
    page.click("#item .chips a")
    expect(page.locator("#source h1")).to_have_text(name)
    expect(page.locator("#sources")).to_contain_text("10×")  # noqa: RUF001
    assert page.locator("img").count() == 0


def test_a_report_takes_row_numbers_lone_values_and_missing_ones(page, open_report):
    evidence = [
        Trace("kdd", "src_bytes", "", [412.0], [54540.0], [520.0]),
        Trace("kdd", "dead", "", [411.0, 412.0], [None, None], [None, None]),
        Trace("kdd", "flat", "", [411.0, 412.0], [0.0, 0.0], [0.0, 0.0]),
    ]
    open_report([make_item(start=412.0, evidence=evidence, scores=None, severity=float("inf"))])
    expect(page.locator("#item .facts")).to_contain_text("t = 412")
    expect(page.locator("#item td")).to_have_text(["src_bytes", "54540", "520"])
    expect(page.locator("#item canvas")).to_have_count(2)


def test_a_long_quiet_recording_gives_a_small_report_that_keeps_its_peak(page, open_report, tmp_path):
    score = [0.1] * 200_000
    score[123_457], score[5] = 2.7, float("nan")
    open_report([], [make_status()], {"bus-7": ScoreTrace(list(range(len(score))), score, 1, 3)})
    expect(page.locator("#sources")).to_contain_text("0.90×")  # noqa: RUF001
    assert (tmp_path / "report.html").stat().st_size < 300_000


def test_the_overview_picks_items_and_charts_zoom_together(page, open_report):
    scores = ScoreTrace([START + step for step in range(1000)], [0.5] * 1000, 1, 3)
    open_report([make_item(), make_item("late", START + 900)], [make_status()], {"bus-7": scores})
    overview = page.locator("#overview .u-over")
    overview.click(position={"x": overview.bounding_box()["width"] * 0.8, "y": 20})
    expect(page.locator("#item code")).to_have_text("late")
    trace, score = page.locator("#item .u-over").first, page.locator("#item .u-over").last
    legend = page.locator("#item .legend").last
    score.hover(position={"x": 1, "y": 20})
    expect(legend).to_contain_text("-5 s")
    middle = trace.bounding_box()["width"] / 2
    trace.drag_to(trace, source_position={"x": middle, "y": 20}, target_position={"x": 1.9 * middle, "y": 20})
    score.hover(position={"x": 1, "y": 20})
    expect(legend).to_contain_text("+2.5 s")
    score.dblclick(position={"x": 2, "y": 20})
    score.hover(position={"x": 1, "y": 20})
    expect(legend).to_contain_text("-5 s")


def test_a_report_in_which_nothing_was_scored_says_so_with_its_warnings(page, open_report):
    open_report([], [make_status(state="learning", score=None)], warnings=[f"{MARKUP} is too short"])
    expect(page.locator("#warnings li")).to_have_text(["Nothing was scored.", f"{MARKUP} is too short"])
    page.keyboard.press("q")
    expect(page.locator("#items > div")).to_have_attribute("data-empty", "Nothing was scored.")


def test_a_report_shows_the_diagnosis_and_the_event_log(page, open_report):
    measured = Measured("freq", "Hz", 60.0, 59.94)
    item = make_item(event="generation-loss", location=["p21", "p22"], measured=measured, damping=0.052)
    open_report([item], [make_status()], events=[make_event("e1"), make_event("e2", START + 900)])
    for text in ("Generation loss", "Most likely atp21", "60 → 59.94 Hz", "5.2%", "2. p22", "freq Hz"):
        expect(page.locator("#item")).to_contain_text(text)
    (row,) = exported(page)
    assert (row["event"], row["location"], row["measured_extreme"]) == (
        "generation-loss",
        "p21 | p22",
        "59.94",
    )
    page.keyboard.press("l")
    expect(page.locator("#events-shown")).to_have_text("2 events")


def test_the_event_log_is_searched_by_place_and_time(page, start_console):
    log = [
        make_event("e1", location=[MARKUP]),
        make_event("e2", START + 7200),
        make_event("e3", START - 7200),
    ]
    console = start_console(events=lambda query: list(filter(query.matches, log)))
    console.board.put_items([make_item()])
    page.goto(f"{console.url}/#events")
    page.fill("[name=since]", "2026-09-21T14:00")
    expect(page.locator("#events-shown")).to_contain_text("2 events")
    page.fill("[name=place]", "<B>BUS")
    expect(page.locator("#events-shown")).to_contain_text("1 event,")
    page.keyboard.press("Enter")
    assert [row["id"] for row in exported(page)] == ["e1"] and page.url.endswith("#events/e1")
    page.click("#event .related")
    expect(page.locator("#item code")).to_have_text("a1")
