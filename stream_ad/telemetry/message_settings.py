"""Where a record's parts are, in JSON that another bridge wrote."""

from dataclasses import dataclass

from stream_ad.settings import setting


@dataclass(frozen=True)
class MessageSettings:
    source_field: str = setting(
        "source",
        "Field that names the source; dots go into objects. Without it, the key does.",
        metavar="PATH",
    )
    time_field: str = setting("time", "Field that holds the time.", metavar="PATH")
    stat_field: str = setting("stat", "Field that holds the C37.118 status word.", metavar="PATH")
    channels_field: str = setting(
        "", "Object that holds the channels, such as Telegraf's 'fields'; '.' is the record.", metavar="PATH"
    )
    records_field: str = setting(
        "", "List that holds a message's records, such as Telegraf's 'metrics'.", metavar="PATH"
    )
    ignored_fields: tuple[str, ...] = setting(
        (), "A field that is not a channel. Repeatable.", flag="ignore-field", metavar="NAME"
    )
