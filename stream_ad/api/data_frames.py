"""From DataFrames to Arrow, and from results to DataFrames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import pyarrow as pa

from stream_ad.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


def as_arrow(table: "pd.DataFrame") -> pa.RecordBatch:
    """As a file would hold it: an index counts as a column if it has a name or holds times."""
    import pandas as pd

    if isinstance(table.index, pd.DatetimeIndex) and table.index.name is None:
        table = table.rename_axis("time")
    kept = [name for name in table.index.names if name is not None and name not in table.columns]
    table = table.reset_index(kept) if kept else table
    if table.empty:
        raise UserError("the table has no data")
    columns = (table.iloc[:, place] for place in range(table.shape[1]))
    arrays = (pa.array(it.astype("string") if it.dtype == object else it, from_pandas=True) for it in columns)
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table.columns]
    return pa.Table.from_arrays(list(arrays), names).combine_chunks().to_batches()[0]


def as_data_frame(rows: Sequence[msgspec.Struct], shape: type[msgspec.Struct]) -> "pd.DataFrame":
    """With a column for each field that their JSON has."""
    import pandas as pd

    return pd.DataFrame(msgspec.to_builtins(rows), columns=list(shape.__struct_fields__))
