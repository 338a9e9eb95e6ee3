import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.cli.inspect import inspect
from stream_ad.errors import UserError
from stream_ad.telemetry.channel_map import ChannelMap, draft_map, role_name
from stream_ad.telemetry.datasets import holds_independent_rows
from stream_ad.telemetry.decoder import Decoder
from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.messages import encode_frame
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.role_settings import RoleSettings

# name: role, phasor's number, phase
FAMILIES = [
    {
        "va_mag": "voltage 1 a",
        "va_ang": "voltage-angle 1 a",
        "v0_mag": "voltage 2 zero",
        "V1 Mag": "voltage 3 positive",
    },
    {
        "v1": "voltage 1 a",
        "v2": "voltage 2 b",
        "v3": "voltage 3 c",
        "i1": "current 4 a",
        "i2": "current 5 b",
        "i3": "current 6 c",
    },
    {"v": "voltage 1", "i1": "current 2", "i2": "current 3", "i3": "current 4"},
    {"v0": "voltage 1 zero", "v1": "voltage 2 positive", "v2": "voltage 3 negative"},
    {
        "VAB": "voltage 1 a",
        "VBC": "voltage 2 b",
        "V_CA": "voltage 3 c",
        "Voltage Neg Seq": "voltage 4 negative",
    },
    {"VR": "voltage 1 a", "VY": "voltage 2 b", "VB": "voltage 3 c"},
    {"VM": "voltage 1", "VA": "voltage-angle 1", "IBM": "current 2 b", "IBA": "current-angle 2 b"},
    {"MVa": "voltage 1 a", "AVa": "voltage-angle 1 a", "MIc": "current 2 c", "AIc": "current-angle 2 c"},
    {
        "VA_mag": "voltage 1 a",
        "VA_ang": "voltage-angle 1 a",
        "VA_real": "voltage-real 1 a",
        "VA_imag": "voltage-imaginary 1 a",
    },
    {
        "L1MAG": "voltage 1 a",
        "L1ANG": "voltage-angle 1 a",
        "C2-Mag [Arms]": "current 2 b",
        "C2-Ang": "current-angle 2 b",
    },
    {"Real Voltage": "voltage-real 1", "Imag. Voltage": "voltage-imaginary 1", "Real Power": "active-power"},
    {"Phase A Voltage": "voltage 1 a", "Phase A Voltage Angle": "voltage-angle 1 a", "Voltage THD": "other"},
    {
        "x_P [MW]": "active-power",
        "x_Q [Mvar]": "reactive-power",
        "S [kVA]": "apparent-power",
        "Power Factor": "other",
    },
]


def with_map(tmp_path, text, **more):
    (tmp_path / "map.csv").write_bytes(text.encode())
    return RoleSettings(map=tmp_path / "map.csv", **more)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda it: next(iter(it)))
def test_names_give_role_phasor_and_phase(family):
    numbers = {}
    for channel in RoleSettings().channels("s", list(family), None):
        number = numbers.setdefault(channel.phasor, len(numbers) + 1) if channel.phasor else ""
        assert f"{role_name(channel)} {number} {channel.phase}".strip() == family[channel.name], channel
        assert bool(channel.phase) == bool(channel.phase_set)


@given(st.data())
def test_column_order_changes_nothing(data):
    names = list(
        {name: 0 for it in data.draw(st.lists(st.sampled_from(FAMILIES), max_size=3)) for name in it}
    )
    shuffled = data.draw(st.permutations(names))
    assert set(RoleSettings().channels("s", names, None)) == set(RoleSettings().channels("s", shuffled, None))


def test_v2_is_a_sequence_only_if_it_is_small():
    def phases(second):
        return [it.phase for it in RoleSettings().channels("s", ["v1", "v2"], np.array([[230.0, second]]))]

    assert (phases(2), phases(231)) == (["positive", "negative"], ["", ""])


def test_values_and_the_sources_name_tell_what_names_do_not():
    turning = (np.arange(170.0, 190)[:, None] + 180) % 360 - 180
    assert role_name(RoleSettings().channels("s", ["x"], turning)[0]) == "angle"
    found = RoleSettings().channels("case/LinCurAng", ["1|2", "2|3"], np.array([[-168.0, 20]]))
    assert [role_name(it) for it in found] == ["current-angle"] * 2
    found = RoleSettings().channels("current", ["flow", "level"], np.array([[3.0, 20]]))
    assert [it.role for it in found] == ["other"] * 2


def test_a_source_that_is_one_pmu_names_it():
    def pmus(*names, **more):
        return [it.pmu for it in RoleSettings(**more).channels("bay", names, None)]

    assert pmus("B7.FREQ", "B7.VMAG") == pmus("x", "y", roles=("x=voltage", "y=frequency")) == ["bay"] * 2
    assert pmus("a_freq", "b_freq") == ["a", "b"]


def test_the_map_wins_over_guesses_and_channel_over_the_map(tmp_path):
    text = (
        "source,channel,role,pmu,phasor,to,nominal,low,latitude\n"
        ",ch*,,north,,,1,0.5,\nbay?,ch1,current,,IB,south,400,,45.5\nbay?,ch2,current-angle,,IB,,,,\n"
        "other,ch1,frequency,,,,,,\n,ch3,voltage,,,,,,\n"
    )
    first, second, third = with_map(tmp_path, text, roles=("ch3=rocof",)).channels(
        "bay7", ["ch1", "ch2", "ch3"], None
    )
    assert (role_name(first), first.nominal, first.low, first.phasor) == ("current", 400, 0.5, "IB")
    assert (second.to, second.phase, second.pmu, second.phase_set) == ("south", "b", "north", first.phase_set)
    assert (role_name(third), third.latitude, third.phasor) == ("rocof", 45.5, "")


def test_the_digest_follows_only_what_applies(tmp_path):
    def digest(rows, **more):
        return with_map(tmp_path, "source,channel,low\n" + rows, **more).digest("a", ["f", "v"])

    assert digest("b,f,1\na,g,2\n") == ""
    assert (
        digest("a,f,1\n")
        == digest("b,v,3\n,f,1\n")
        != digest("a,f,2\n")
        != digest("a,f,2\n", roles=("v=other",))
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffChannel, Role , Nominal,,\r\n\r\nf, Frequency, 59.95,,\r\n,,,,\r\n",
        'sep=;\n"channel";"role";"nominal";"notes"\n"f";"frequency";"59,950";"a; b"',
        "Our map\n\nnominal\trole\tchannel\n# a remark\n59,95\tfrequency\tf\n",
        ",channel,role,nominal,low\r0,f,frequency,59.95\r",
    ],
)
def test_a_map_is_read_as_it_was_saved(tmp_path, text):
    [channel] = with_map(tmp_path, text).channels("s", ["f"], None)
    assert (channel.role, channel.nominal) == ("frequency", 59.95)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("channel,role\nf,frequency\n\nv,volts\n", "line 4: the role 'volts'"),
        ("channel,nomnal\nf,1\n", "line 1: .*'nominal' meant"),
        ("channel,low,high\nf,61,59\n", "line 2: low"),
        ("channel,nominal\nv,230 kV\n", "line 2: nominal is '230 kV'"),
        ('channel,nominal\nv,"230,000"\n', "line 2: .*two ways"),
        ("channel,nominal\nv,230,5\n", "line 2: it has more cells"),
        ('channel,role\n"v,voltage\nf,frequency\n', "line 2"),
        ("source,channel,id\ns,a,1\ns,b,1\n", "line 3: line 2 gives the id 1"),
        ("channel;low;nominal\nv;0,9;230.000\n", "line 2: .*two ways"),
        ("f,frequency\n", "no header"),
    ],
)
def test_a_fault_names_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        with_map(tmp_path, text)


NAMES = st.one_of(
    st.sampled_from([name for family in FAMILIES for name in family]),
    st.text("=+-@'\" ,;*?[]!#\t\nav1_", min_size=1, max_size=6),
)


@given(st.dictionaries(NAMES, st.lists(NAMES, min_size=1, max_size=8, unique=True), min_size=1, max_size=3))
def test_a_draft_changes_nothing(tmp_path_factory, sources):
    guessed = {source: RoleSettings().channels(source, names, None) for source, names in sources.items()}
    roles = with_map(tmp_path_factory.mktemp("draft"), draft_map(guessed, ChannelMap()))
    assert {source: roles.channels(source, names, None) for source, names in sources.items()} == guessed


def test_inspect_drafts_a_map_with_the_files_units_and_no_formula(tmp_path, caplog):
    (path := tmp_path / "bay.csv").write_text("time,v_mag,=1+1\ns,kV,A\n0,230,1\n1,231,2\n2,230,3\n")
    draft = CliRunner().invoke(inspect, [str(path), "--draft-map"]).stdout
    assert "bay,v_mag,voltage,bay,v,,,,kV" in draft
    assert ",=" not in draft
    roles = with_map(
        tmp_path, draft + "bay,v_mag,,,,,,,,230\nbay,vmag,,,,,,,,1\nBay,v_mag,,,,,,,,1\nother,x\n"
    )
    shown = CliRunner().invoke(inspect, [str(path), "--json", "--map", str(roles.map)]).stdout
    assert json.loads(shown)["sources"][0]["channels"][0]["nominal"] == 230
    assert "line 5 matches no channel" in caplog.text
    assert "1 more row" in caplog.text


@pytest.mark.parametrize(
    ("clock", "rate", "independent"), [("", None, True), ("", 30, False), ("time,", None, False)]
)
def test_v1_to_v6_are_independent_rows_only_without_a_clock(tmp_path, clock, rate, independent):
    rows = "".join(f"{f'{at},' * bool(clock)}1.5,2,3,4,5,{at % 2}\n" for at in range(5))
    (path := tmp_path / "t.csv").write_text(f"{clock}v1,v2,v3,v4,v5,v6\n{rows}")
    [chunk] = read_files([path], ReadSettings(rate=rate))
    [sent], _ = Decoder().decode([b"t"] * 5, list(encode_frame(chunk.frame)))
    assert holds_independent_rows(chunk.frame) == holds_independent_rows(sent) == independent
    assert sent.layout == chunk.frame.layout
