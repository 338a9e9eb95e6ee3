"""What every table format is opened as."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa


@dataclass
class Table:
    format: str
    names: list[str]  # may be empty or repeat
    units: list[str]
    sample: pa.RecordBatch  # the first rows; a text format leaves each cell as text
    # Reads all rows from the start. It is told which columns are numbers, and may still give those as text.
    batches: Callable[[Collection[int]], Iterator[pa.RecordBatch]]
    decimal: str = "."


def flattened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Nested fields as columns named `outer.inner`, text of any storage as strings, and no lists."""
    table = pa.Table.from_batches([batch])
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    names, columns = [], []
    for name, chunked in zip(table.column_names, table.columns, strict=True):
        column = chunked.chunk(0)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if not pa.types.is_nested(column.type):
            is_value = pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
            names.append(name)
            columns.append(column if is_value else column.cast(pa.string()))
    return pa.RecordBatch.from_arrays(columns, names)
