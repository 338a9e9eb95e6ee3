"""A growing structured array, so that a question about thousands of episodes is one NumPy expression."""

import hashlib
from typing import Any

import numpy as np

from stream_ad.records import Flags


def name_code(text: str) -> int:
    """A name as a number that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


class SerialTable:
    """Rows in the order of their first field, a serial number that only grows."""

    def __init__(self, fields: list[Any]) -> None:
        self._store = np.zeros(16, np.dtype([("serial", np.int64), *fields], align=True))
        self.all = self._store[:0]

    def put(self, row: tuple[Any, ...]) -> None:
        """Add a row with a new serial, or replace the one with a known serial."""
        count = len(self.all)
        if count and row[0] <= self.all["serial"][-1]:
            self.all[np.searchsorted(self.all["serial"], row[0])] = row
            return
        if count == len(self._store):
            self._store = np.concatenate([self._store, np.zeros_like(self._store)])
        self._store[count] = row
        self.all = self._store[: count + 1]

    def drop(self, unwanted: Flags) -> list[int]:
        """Returns the serials that went."""
        gone: list[int] = self.all["serial"][unwanted].tolist()
        if gone:
            # As plain bytes, rows move many times faster than field by field.
            whole = self._store.view((np.void, self._store.itemsize))
            count = len(self.all) - len(gone)
            whole[:count] = whole[: len(self.all)][~unwanted]
            self.all = self._store[:count]
        return gone
