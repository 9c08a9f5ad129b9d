"""What the server counts: Prometheus metrics, and the outcomes of the latest requests."""

import collections
import threading
import time
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

RECENT_SECONDS = 10
_OUTCOMES = ("ok", "bad_input", "overloaded", "not_ready", "failed")
_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10)


class Metrics:
    """Labels are only ever fixed words or names of served models, so no client can add a series."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        shared: dict[str, Any] = {"namespace": "yolo_rocm", "registry": registry}
        self._requests = Counter("requests", "Requests, by outcome", ["model", "outcome"], **shared)
        self.seconds = Histogram(
            "request_seconds", "From the queue to the answer", ["model"], buckets=_BUCKETS, **shared
        )
        self.batches = Histogram(
            "batch_size", "Requests run together", ["model"], buckets=(1, 2, 4, 8, 16), **shared
        )
        self.restarts = Counter("worker_restarts", "Restarts of the worker", ["model"], **shared)
        self.ready = Gauge("ready", "1 if the model can answer", ["model"], **shared)
        self.queued = Gauge("queued", "Requests that are waiting", ["model"], **shared)
        self._refused = Counter("refused", "Requests that reached no model", ["cause"], **shared)
        self._by_second: collections.deque[tuple[int, collections.Counter[str]]]
        self._by_second = collections.deque(maxlen=RECENT_SECONDS)
        self._lock = threading.Lock()

    def add_model(self, model: str) -> None:
        for outcome in _OUTCOMES:
            self._requests.labels(model, outcome)
        self.restarts.labels(model)

    def remove_model(self, model: str) -> None:
        for outcome in _OUTCOMES:
            self._requests.remove(model, outcome)
        for metric in (self.seconds, self.batches, self.restarts, self.ready, self.queued):
            metric.remove(model)

    def count_outcome(self, model: str, outcome: str) -> None:
        self._requests.labels(model, outcome).inc()
        self._count_recent(outcome)

    def count_refusal(self, cause: str) -> None:
        """For a request that reached no model."""
        self._refused.labels(cause).inc()
        self._count_recent(cause)

    def refusals(self) -> dict[str, int]:
        """How many requests got an error, by cause, whether or not they reached a model."""
        counts: collections.Counter[str] = collections.Counter()
        for counter, label in ((self._requests, "outcome"), (self._refused, "cause")):
            for sample in (one for family in counter.collect() for one in family.samples):
                if sample.name.endswith("_total") and sample.value and sample.labels[label] != "ok":
                    counts[sample.labels[label]] += int(sample.value)
        return counts

    def recent(self) -> dict[str, int]:
        """The requests of the last `RECENT_SECONDS`, by outcome or cause."""
        since = int(time.monotonic()) - RECENT_SECONDS
        with self._lock:
            recent = (counts for second, counts in self._by_second if second > since)
            return sum(recent, collections.Counter[str]())

    def _count_recent(self, outcome: str) -> None:
        with self._lock:
            second = int(time.monotonic())
            if not self._by_second or self._by_second[-1][0] != second:
                self._by_second.append((second, collections.Counter()))
            self._by_second[-1][1][outcome] += 1
