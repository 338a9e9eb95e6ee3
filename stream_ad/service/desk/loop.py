"""The desk stage: stand by, and be the desk for as long as the group says so."""

import logging
import time
from contextlib import ExitStack
from itertools import chain

from stream_ad.service.desk.active import ActiveDesk, fenced_producer
from stream_ad.service.desk.state import DeskState
from stream_ad.service.generation import Generation
from stream_ad.service.kafka import Consumer, GroupConsumer, Producer, messages_in
from stream_ad.service.monitoring import gauges, metrics
from stream_ad.service.monitoring.health import LoopHealth
from stream_ad.service.monitoring.pipeline import digests
from stream_ad.service.monitoring.reports import Heartbeat, Report, receipt_reports, send_reports
from stream_ad.service.settings import KafkaSettings, WorkerSettings
from stream_ad.service.topics import same_topic
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

log = logging.getLogger(__name__)

POLL_S = 0.5
REPORT_S = 1.0


class DeskStage:
    def __init__(
        self,
        kafka: KafkaSettings,
        settings: WorkerSettings,
        desk: DeskSettings,
        health: LoopHealth,
        worker: str,
    ) -> None:
        Desk(desk)  # a wrong policy is refused now, and not when this worker becomes the desk
        self.health = health
        self._kafka, self._settings, self._desk_settings, self._worker = kafka, settings, desk, worker
        self._digests = digests(desk)
        self._active: ActiveDesk | None = None  # outlasts a session, for `rescue`

    def rescue(self, generation: Generation) -> None:
        kafka, topic = self._kafka, self._kafka.topics.desk_state
        if self._active and not same_topic(self._active.topic_ids[topic], generation.ids[topic]):
            with fenced_producer(kafka, self.health) as producer, Consumer(kafka) as consumer:
                if not (state := DeskState.read(consumer)).parts:
                    with producer.transaction():
                        state.write(self._active.committed_parts, producer)
                    log.warning("desk: wrote its state back to %s", topic)
        self._active = None

    def run(self, generation: Generation, dead_letter_bytes: int) -> None:
        kafka, health, reported = self._kafka, self.health, 0.0
        inputs = (kafka.topics.episodes, kafka.topics.verdicts, kafka.topics.acts)
        with (
            Producer(kafka, health.output_patience) as reporter,
            GroupConsumer(
                kafka,
                kafka.desk_group,
                inputs,
                "oldest takes all",
                health.group_patience(kafka),
                session_timeout_s=self._settings.session_timeout_s,
                fetch_wait_s=POLL_S,
            ) as consumer,
            ExitStack() as term,
        ):
            while health.beat():
                polled = consumer.poll(POLL_S)
                generation.check_fetched(consumer, *inputs)
                if (assignment := consumer.new_assignment()) is not None:
                    if assignment:
                        self._active = self._active or self._take_office(term, generation, dead_letter_bytes)
                        self._active.start(assignment, consumer)
                    else:
                        generation.check_now(kafka)
                        term.close()
                        self._active = None
                        log.info("desk: standing by, as another worker is the desk")
                if not consumer.joined:
                    continue
                if self._active:
                    for messages in messages_in(chain.from_iterable(polled.values())) if polled else [[]]:
                        send_reports(reporter, *receipt_reports(self._active.step(messages)))
                if time.monotonic() - reported > REPORT_S:
                    reported = time.monotonic()
                    self._report(consumer, reporter)
                health.working()
            if self._active and consumer.joined:
                self._active.commit([])

    def _take_office(self, term: ExitStack, generation: Generation, dead_letter_bytes: int) -> ActiveDesk:
        producer = term.enter_context(fenced_producer(self._kafka, self.health))
        active = ActiveDesk(Desk(self._desk_settings), producer, generation.ids, dead_letter_bytes)
        metrics.DESK_ACTIVE.set(1)
        term.callback(gauges.drop_desk)
        log.info("desk: active on this worker")
        return active

    def _report(self, consumer: GroupConsumer, reporter: Producer) -> None:
        lags_s = {}
        if active := self._active:
            status = active.desk.status(time.time())
            lag = sum(max(0, it.end - consumer.position(key)) for key, it in dict(consumer.answers).items())
            lags_s[0] = max(0.0, time.time() - active.sent_at) if lag else 0.0
            gauges.show_desk(status, active.desk.unattended(time.time()), lag)
            send_reports(reporter, Report(desk=status))
        send_reports(
            reporter, Heartbeat(stage="desk", worker=self._worker, settings=self._digests, lags_s=lags_s)
        )
