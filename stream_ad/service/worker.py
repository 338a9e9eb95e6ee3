"""A `run` process: the detector and desk stages and the watcher, each in a thread of its own."""

import threading
import time
from contextlib import ExitStack

from stream_ad.detect.settings import DetectorSettings
from stream_ad.model.bundle import Bundle
from stream_ad.records import Feedback
from stream_ad.service.client import send_feedback
from stream_ad.service.desk.loop import run_desk
from stream_ad.service.detector.loop import DetectorLoop
from stream_ad.service.detector.partition import Recipe
from stream_ad.service.monitoring import metrics
from stream_ad.service.monitoring.health import Pulse
from stream_ad.service.settings import KafkaSettings, WorkerSettings
from stream_ad.service.watcher import View, Watcher
from stream_ad.telemetry.decoder import Decoder
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

SHUTDOWN_S = 25


class Worker:
    """Call `run` in any thread, and set `stop` to end it. The other methods suit `console.server.serve`."""

    def __init__(
        self,
        kafka: KafkaSettings,
        view: View,
        detector: DetectorSettings,
        desk: DeskSettings,
        bundle: Bundle | None = None,
        settings: WorkerSettings | None = None,
        messages: MessageSettings | None = None,
    ) -> None:
        self.stop = threading.Event()
        self._kafka, self._settings = kafka, settings or WorkerSettings()
        self._detector, self._desk, self._bundle, self._messages = detector, desk, bundle, messages
        Desk(desk)  # a wrong policy is refused now, and not when this worker becomes the desk
        self._watcher = Watcher(kafka, view, Pulse("worker", self.stop))
        self._sessions = {self._watcher.pulse: lambda _: self._watcher.session()}
        for role, session in (("detector", self._detect), ("desk", self._triage)):
            if self._settings.role in ("all", role):
                self._sessions[Pulse(role, self.stop)] = session
        if self._settings.role != "desk":
            # It takes a second, for which the first drift check would hold up every alert.
            import river.drift  # noqa: F401
        self._failures: list[BaseException] = []
        metrics.READY.set_function(self.ready)

    def healthy(self) -> bool:
        return not self._failures and all(pulse.healthy for pulse in self._sessions)

    def ready(self) -> bool:
        return not self.stop.is_set() and all(pulse.ready and pulse.healthy for pulse in self._sessions)

    def submit(self, feedback: Feedback) -> None:
        send_feedback(self._kafka, feedback)

    def run(self) -> None:
        """Waits for Kafka as long as it takes. Any other failure stops all threads, and is raised here."""
        threads = [
            threading.Thread(target=self._guard, args=(pulse,), name=pulse.name, daemon=True)
            for pulse in self._sessions
        ]
        for thread in threads:
            thread.start()
        try:
            self.stop.wait()
        finally:
            self.stop.set()
            deadline = time.monotonic() + SHUTDOWN_S
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))
        if self._failures:
            raise self._failures[0]

    def _guard(self, pulse: Pulse) -> None:
        try:
            while pulse is not self._watcher.pulse and pulse.beat() and not self._watcher.caught_up.wait(0.2):
                pass
            pulse.keep_running(lambda: self._sessions[pulse](pulse))
        except BaseException as error:
            self._failures.append(error)
            self.stop.set()

    def _detect(self, pulse: Pulse) -> None:
        with ExitStack() as stack:
            recipe = Recipe(Decoder(self._messages), self._detector, self._bundle)
            DetectorLoop(stack, self._kafka, self._settings, recipe, self._watcher, pulse).run()

    def _triage(self, pulse: Pulse) -> None:
        run_desk(self._kafka, self._settings, lambda: Desk(self._desk), pulse)
