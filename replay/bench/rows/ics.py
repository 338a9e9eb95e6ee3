"""`bench ics`: the MSU/ORNL power system attack set."""

import logging
from pathlib import Path

import click

from replay.bench.detection.comparison import files_in
from replay.bench.rows.settings import RowBench
from stream_ad.cli.options import files_argument, json_option, settings_option
from stream_ad.errors import UserError
from stream_ad.telemetry.read_settings import ReadSettings

log = logging.getLogger(__name__)


@click.command()
@files_argument
@settings_option("bench", RowBench)
@json_option
def ics(files: tuple[Path, ...], bench: RowBench, as_json: bool) -> None:
    """The 15 ICS files or their folder, split by random rows as in the paper and by whole files."""
    from replay.bench.rows.ics_protocols import by_random_rows, by_whole_files
    from stream_ad.telemetry.labelled import read_labelled_table

    paths = [path for path in files_in(files) if {".csv", ".arff"} & set(map(str.lower, path.suffixes))]
    if not paths:
        raise UserError("no CSV or ARFF file was found: give the folder of data1.csv to data15.csv")
    tables = [read_labelled_table(path, ReadSettings()) for path in paths]
    if len(tables) != 15:
        rows = sum(len(table.rows) for table in tables)
        log.warning(
            "%d of 15 files, %d rows: these figures do not compare with the paper's", len(tables), rows
        )
    by_random_rows(tables, bench).print(as_json)
    if len(tables) > 1:
        by_whole_files(tables, bench).print(as_json)
    else:
        log.warning("holding out whole files takes two or more, so that protocol is left out")
