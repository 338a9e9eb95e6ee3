"""Real processes for trials: the local broker, `run` workers and whole commands."""

import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from prometheus_client.parser import text_string_to_metric_families

from stream_ad.errors import UserError
from stream_ad.service.kafka import Consumer, Message
from stream_ad.service.settings import KafkaSettings

T = TypeVar("T")

COMMAND = [sys.executable, "-m", "stream_ad"]
_BROKER_SCRIPT = Path(__file__).parents[3] / "deploy" / "kafka" / "broker.py"
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def local_cluster(brokers: int = 1) -> Iterator[Any]:
    if not _BROKER_SCRIPT.exists():
        raise UserError("this trial starts the broker in deploy/kafka: run it from a checkout")
    script = runpy.run_path(str(_BROKER_SCRIPT))
    try:
        with (
            tempfile.TemporaryDirectory(prefix="kafka-") as folder,
            script["Cluster"](Path(folder), brokers) as cluster,
        ):
            yield cluster
    except script["BrokerError"] as error:
        raise UserError(str(error)) from error


def wait_for(
    condition: Callable[[], T | None],
    timeout_s: float = 120,
    every_s: float = 0.1,
) -> T:
    deadline = time.monotonic() + timeout_s
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {condition.__qualname__}")
        time.sleep(every_s)
    return outcome


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def fetch(url: str) -> str | None:
    """None unless it answers 200."""
    try:
        with direct.open(url, timeout=30) as response:
            return str(response.read().decode())
    except OSError:
        return None


def messages_on(kafka: KafkaSettings, topic: str) -> list[Message]:
    """All that a `read_committed` reader gets."""
    with Consumer(kafka) as consumer:
        return list(consumer.read_topic(topic))


class Metrics:
    """One scrape."""

    def __init__(self, text: str) -> None:
        self.samples = [it for family in text_string_to_metric_families(text) for it in family.samples]

    def series(self, name: str, **labels: str) -> list[float]:
        return [it.value for it in self.samples if it.name == name and labels.items() <= it.labels.items()]

    def total(self, name: str, **labels: str) -> float:
        return sum(self.series(name, **labels))


class WorkerProcess:
    """`stream-ad run`, which can be killed and started again."""

    def __init__(self, kafka: KafkaSettings, *options: object) -> None:
        address = free_address()
        self.url = f"http://{address}"
        self._command = [*COMMAND, "run", "--http", address]
        self._command += ["--bootstrap", kafka.bootstrap, "--prefix", kafka.prefix, *map(str, options)]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self._command, stdout=self._log, stderr=self._log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def log(self) -> str:
        return os.pread(self._log.fileno(), 2**26, 0).decode()

    def get(self, path: str) -> str | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"a worker ended with status {self.process.returncode}:\n{self.log()[-4000:]}")
        return fetch(self.url + path)

    def ready(self) -> bool:
        return self.get("/readyz") is not None

    def metrics(self) -> Metrics:
        return Metrics(self.get("/metrics") or "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.kill()
        if error is not None and issubclass(error, Exception):
            print(self.log()[-4000:], file=sys.stderr)
        self._log.close()


def peak_memory_mb(pid: int) -> float:
    """Linux only."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """Of all its threads, user and system. Linux only."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    peak_mb: float


def cost_of(*arguments: object) -> Cost:
    """Of the whole command, start-up included."""
    began, peak_mb = time.monotonic(), 0.0
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=output, stderr=output) as child:
            # The peak in `wait4` would include this process's memory from before the exec.
            while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
                peak_mb = max(peak_mb, peak_memory_mb(child.pid))
                time.sleep(0.01)
        if ended[1]:
            output.seek(0)
            raise RuntimeError(output.read().decode())
    return Cost(time.monotonic() - began, ended[2].ru_utime + ended[2].ru_stime, peak_mb)
