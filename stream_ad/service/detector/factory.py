"""How messages become episodes: the settings and the model that all partitions share."""

import logging
from collections.abc import Mapping

from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.model.bundle import Bundle
from stream_ad.records import Layout
from stream_ad.service.monitoring.pipeline import digests
from stream_ad.telemetry.decoder import Decoder
from stream_ad.telemetry.message_settings import MessageSettings

log = logging.getLogger(__name__)


class DetectorFactory:
    def __init__(self, settings: DetectorSettings, bundle: Bundle | None, messages: MessageSettings) -> None:
        # It takes a second, for which the first drift check would hold up every alert.
        import river.drift  # noqa: F401

        self.decoder = Decoder(messages)
        self.digests = digests(settings, messages, model=bundle.version if bundle else None)
        self._settings, self._bundle = settings, bundle
        self._has_warned = False

    def new_detector(self) -> Detector:
        return Detector(self._settings, self._bundle, scores=False)

    def warn_of_misfits(self, layouts: Mapping[str, Layout]) -> None:
        """Once, for the first new source that the user's model does not fit."""
        for name, layout in layouts.items():
            if self._bundle and not self._has_warned and not self._bundle.fits(layout):
                log.warning(
                    "--model does not fit the channels of %r; such sources learn from a baseline", name
                )
                self._has_warned = True
