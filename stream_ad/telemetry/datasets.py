"""What is known of public data sets: their columns, and which labels mean normal."""

import math
import re

from stream_ad.records import Frame, Layout

KDD99_COLUMNS = tuple(
    """duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
    num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
    num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate
    srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate
    dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate
    dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate dst_host_srv_serror_rate
    dst_host_rerror_rate dst_host_srv_rerror_rate label""".split()  # noqa: SIM905
)
_KDD99_PROTOCOLS = ("tcp", "udp", "icmp")
_ICS_COLUMNS = {"R1-PA1:VH", "R2-PM1:V", "R3-PM4:I", "R4:F"}
# Faults, maintenance and normal operation; the other scenarios are attacks.
_ICS_NATURAL_SCENARIOS = {1, 2, 3, 4, 5, 6, 13, 14, 41}
_NORMAL_LABEL = re.compile(
    r"normal|natural|noevents?|nominal|benign|inlier|good|ok|false|no|n|none|nan|null|na|"
)
# BATADAL's mark for a row that nobody labelled.
_UNLABELLED = -999


def is_ics(layout: Layout) -> bool:
    return _ICS_COLUMNS.issubset(layout.channels)


def has_odds_names(layout: Layout) -> bool:
    """A meter's v1, v2 and v3 are phase voltages, and no ODDS set has so few columns."""
    channels = layout.channels
    return len(channels) > 4 and set(channels) == {f"v{at + 1}" for at in range(len(channels))}


def has_known_row_names(layout: Layout) -> bool:
    """Only KDD99's and ICS's names tell by themselves that the rows are no time series."""
    return is_ics(layout) or {"src_bytes", "dst_bytes", "srv_count"}.issubset(layout.channels)


def holds_independent_rows(frame: Frame) -> bool:
    return frame.independent or has_known_row_names(frame.layout)


def kdd99_names(names: list[str], first_row: list[str]) -> list[str] | None:
    """KDD99's own names for a table that holds its records, whatever the header calls them."""
    fits = len(names) in (41, 42, 43) and "".join(first_row[1:2]).strip() in _KDD99_PROTOCOLS
    return [*KDD99_COLUMNS, "difficulty"][: len(names)] if fits else None


def is_anomalous(label: str, numbers_scenarios: bool = False) -> bool:
    try:
        number = float(label.replace(",", "."))
    except ValueError:
        return not _NORMAL_LABEL.fullmatch(re.sub(r"^b'|[^a-z]", "", label.lower()))
    natural = _ICS_NATURAL_SCENARIOS if numbers_scenarios else ()
    return not math.isnan(number) and number not in (0, _UNLABELLED, *natural)
