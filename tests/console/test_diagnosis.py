from msgspec.structs import replace
from playwright.sync_api import expect

from stream_ad.diagnosis.modes import read_modes
from tests.console.support import START
from tests.diagnosis.support import chain
from tests.triage.support import swing


def test_an_oscillation_shows_its_places_its_shape_and_a_map(page, desk):
    modes = [replace(it, pmu="<b>end</b>") if it.pmu == "end" else it for it in read_modes(chain(), 0.7)]
    episode = swing("pdc", START, readings=modes)
    desk.send(episode)
    page.goto(f"{desk.url}/#queue/{episode.id}")
    expect(page.locator("table.places td").first).to_have_text("1. plant")
    shape, map = page.locator(".drawings svg").all()
    expect(shape.locator("line")).to_have_count(3)
    expect(shape.locator("text", has_text="<b>end</b>")).to_be_visible()
    expect(map.locator("g.first title")).to_have_text("plant")
    plant, mid = (map.locator("text", has_text=name).bounding_box() for name in ("plant", "mid"))
    assert plant["x"] > mid["x"] and plant["y"] > mid["y"]  # it lies to the south-east
