"""The windows of a baseline, kept until it is fitted. Events are left out of them."""

import numpy as np
from msgspec import Struct

from stream_ad.features.fitting import LEAST_WINDOWS
from stream_ad.features.quality import RESCALED
from stream_ad.features.summary import FLAG, MEAN, SHARE
from stream_ad.records import Floats, Singles


class NormalWindows(Struct):
    parts: list[np.ndarray] = []  # summaries, up to the row SHARE
    paused: bool = False
    passed_over: int = 0  # windows while it was paused, for which the baseline lasts longer

    def add(self, summaries: Floats) -> None:
        if self.paused:
            self.passed_over += len(summaries)
            return
        self.parts.append(summaries[:, : SHARE + 1].astype(np.float32))
        for window, channel in np.argwhere(summaries[:, FLAG] == RESCALED):
            for earlier in [*self.parts[:-1], self.parts[-1][: window + 1]]:
                earlier[:, :, channel] = np.nan

    def add_hole(self, windows: int, channels: int) -> None:
        self.parts.append(np.full((windows, SHARE + 1, channels), np.nan, np.float32))

    def leave_out(self, windows: int, channels: list[int] | slice) -> None:
        """The last `windows`."""
        if self.parts:
            self._whole()[-windows:, :, channels] = np.nan

    def shift(self, windows: int, channels: list[int], steps: Floats) -> None:
        """The channels took `steps` that many windows ago. Move what came before to the new level."""
        if self.parts:
            self._whole()[:-windows, MEAN, channels] += steps.astype(np.float32)

    def summaries(self) -> Floats | None:
        """None while they hold too little to fit."""
        usable = np.isfinite(self._whole()[:, MEAN]).any(axis=1) if self.parts else np.zeros(0, bool)
        if usable.sum() >= LEAST_WINDOWS:
            return self._whole().astype(np.float64)
        self.parts = [part[usable] for part in self.parts]
        return None

    def _whole(self) -> Singles:
        if len(self.parts) > 1:
            self.parts = [np.concatenate(self.parts)]
        return self.parts[0]
