"""Where events go: the log first, and from there to the broker and the webhooks."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

from yolo_rocm.errors import OutputError
from yolo_rocm.inputs.credentials import split_login
from yolo_rocm.system.files import writing
from yolo_rocm.watch.claim import claim
from yolo_rocm.watch.coverage import Coverage
from yolo_rocm.watch.event_log import EventLog, number
from yolo_rocm.watch.folder import lock, make_folder
from yolo_rocm.watch.history import History
from yolo_rocm.watch.inventory import Inventory
from yolo_rocm.watch.journal import Journal
from yolo_rocm.watch.migration import migrate
from yolo_rocm.watch.outbox import Cursors, Outbox, Sender
from yolo_rocm.watch.retention import prune
from yolo_rocm.watch.schema import MqttSettings, StorageSettings, WebhookSettings
from yolo_rocm.watch.snapshots import Snapshots
from yolo_rocm.watch.status import CameraStatus, Record

log = logging.getLogger(__name__)

_SECONDS_TO_CLOSE = 2.0
_SECONDS_BETWEEN_SNAPSHOT_CHECKS = 60
_MQTT_KEY = "MQTT"


class Delivery:
    """Any thread may use it. After it has opened, failures are `problems`, not exceptions."""

    def __init__(
        self,
        storage: StorageSettings,
        mqtt: MqttSettings | None,
        webhooks: Iterable[WebhookSettings],
        cameras: Callable[[], list[CameraStatus]],
        camera_names: Iterable[str] = (),
    ) -> None:
        folder, self._storage, self._cameras = storage.folder, storage, cameras
        self._is_started = False
        self._prune_problem: str | None = None
        with ExitStack() as undo, writing(folder):
            make_folder(folder)
            undo.enter_context(lock(folder))
            self._events = events = undo.enter_context(closing(EventLog(folder)))
            # A pause of half the shorter limit cannot age a whole history out.
            longest_step = min(storage.event_days, storage.snapshot_days) * 86400 / 2
            self._inventory = inventory = Inventory(folder, longest_step)
            claim(inventory, events, camera_names)
            migrate(inventory, events)
            self._cursors, self._journal = Cursors(events), Journal(events, inventory)
            self._coverage = Coverage(events, inventory.now)
            self.history = History(events, self._coverage)
            self._prune()
            self._naming = threading.Lock()
            self._last_named = self._journal.snapshots(self._cursors.first_awaited)
            """For each snapshot that may be awaited, the number of the last event to name it."""
            limits = storage.snapshot_days, storage.snapshot_megabytes * 1e6
            self._snapshots = Snapshots(inventory, *limits, self._is_awaited)
            self._save_inventory()
            self._latest = self._latest_snapshots()
            self._senders = self._make_senders(mqtt, list(webhooks))
            self._open_files = undo.pop_all()
        self._closing = threading.Event()
        self._housekeeping = threading.Thread(
            target=self._save_and_prune, name="storage", daemon=True
        )
        self._housekeeping.start()

    def start(self) -> None:
        """Starts the senders. Before this, nothing is sent and `cameras` is not called."""
        self._is_started = True
        for sender in self._senders:
            sender.start()

    def log(self, records: list[Record]) -> list[Record]:
        """Returns the records with their ids, once on disk. Never waits on the network."""
        if not records:
            return []
        logged = self._journal.append(records)
        with self._naming:
            self._last_named |= {r["snapshot"]: number(r) for r in logged if r.get("snapshot")}
        self.changed()
        return logged

    def save_snapshot(self, camera: str, name: str, jpeg: bytes) -> None:
        """Stores or replaces `name`, a relative path, and makes it the camera's latest."""
        self._snapshots.save(name, jpeg)
        self._latest[camera] = jpeg
        self.changed()

    def snapshot(self, name: str) -> bytes | None:
        return self._snapshots.read(name)

    def totals(self, camera: str) -> dict[tuple[str, str, str], int]:
        """Today's, as in `CameraStatus.totals`."""
        return self._journal.totals(camera)

    def open_objects(self) -> list[Record]:
        """The appear and enter records that earlier runs left without their leave and exit."""
        return self._journal.left_open()

    def recent(self) -> list[Record]:
        """The latest events, newest first."""
        return self._journal.recent()

    def problems(self) -> dict[str, str | None]:
        """Each destination's problem or None. The log and snapshots are listed only if failing."""
        storage = {
            "Event log": self._journal.problem or self._cursors.problem or self._prune_problem,
            "Snapshots": self._snapshots.problem,
        }
        failing = {name: problem for name, problem in storage.items() if problem}
        return {**failing, **{sender.outbox.name: sender.problem() for sender in self._senders}}

    def changed(self) -> None:
        """A camera's status changed, and is published soon."""
        for sender in self._senders:
            sender.wake()

    def close(self) -> None:
        """Events that are not sent within `_SECONDS_TO_CLOSE` wait for the next run.

        Raises if this run could not log some.
        """
        if self._closing.is_set():
            return
        self._closing.set()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for sender in self._senders:
            sender.stop()
        for sender in self._senders:
            sender.join(deadline - time.monotonic())
        self._housekeeping.join()
        with self._open_files:
            try:
                self._journal.close()
            finally:
                self._cursors.save()
                self._coverage.save()
                self._forget_delivered()
                self._save_inventory()

    def _prune(self) -> None:
        storage = self._storage
        expired = self._inventory.now() - storage.event_days * 86400
        try:
            prune(self._events, expired, self._cursors.first_awaited, storage.event_megabytes * 1e6)
            self._prune_problem = None
        except OutputError as error:
            problem = f"Old events cannot be deleted. {error}"
            if not (self._prune_problem or self._journal.problem):
                log.warning("%s", problem)
            self._prune_problem = problem

    def _forget_delivered(self) -> None:
        with self._naming:
            first = self._cursors.first_awaited
            self._last_named = {k: n for k, n in self._last_named.items() if n >= first}
        with suppress(OutputError):  # The next call tries again.
            self._events.forget_snapshots(first)

    def _is_awaited(self, snapshot: str) -> bool:
        return self._last_named.get(snapshot, -1) >= self._cursors.first_awaited

    def _save_inventory(self) -> None:
        with suppress(OutputError):  # The next snapshot tries again, and reports it.
            self._inventory.save()

    def _latest_snapshots(self) -> dict[str, bytes]:
        latest: dict[str, bytes] = {}
        for record in self.recent():
            if record["source"] not in latest and (
                jpeg := self.snapshot(record.get("snapshot", ""))
            ):
                latest[record["source"]] = jpeg
        return latest

    def _make_senders(
        self, mqtt: MqttSettings | None, webhooks: list[WebhookSettings]
    ) -> list[Sender]:
        journal, cursors, keys = self._journal, self._cursors, _webhook_keys(webhooks)
        cursors.assign([*keys, _MQTT_KEY] if mqtt else keys, journal.next_number)
        senders: list[Sender] = []
        if mqtt:
            from yolo_rocm.watch.mqtt import MqttSender

            outbox = Outbox(f"MQTT {mqtt.host}:{mqtt.port}", _MQTT_KEY, journal, cursors)
            senders.append(MqttSender(mqtt, outbox, self._cameras, self._latest))
        for place, (webhook, key) in enumerate(zip(webhooks, keys, strict=True), 1):
            from yolo_rocm.watch.webhook import WebhookSender

            outbox = Outbox(f"Webhook {place} ({_host(webhook.url)})", key, journal, cursors)
            senders.append(WebhookSender(webhook, outbox))
        return senders

    def _save_and_prune(self) -> None:
        seconds = 0
        while not self._closing.wait(1):
            self._journal.flush()
            self._cursors.save()
            self._prune()
            self._coverage.note(self._cameras() if self._is_started else [])
            seconds += 1
            if seconds % _SECONDS_BETWEEN_SNAPSHOT_CHECKS == 0:
                self._forget_delivered()
                self._snapshots.tidy()
                self._save_inventory()


def _host(url: str) -> str:
    """Every other part of a webhook's URL can be a secret."""
    try:
        return urlsplit(split_login(url).address).hostname or "no host"
    except ValueError:
        return "no host"


def _webhook_keys(webhooks: list[WebhookSettings]) -> list[str]:
    """Their cursors' keys, which survive reordering. The hash is too short to reveal a secret."""
    keys: list[str] = []
    for webhook in webhooks:
        identity = ascii([split_login(webhook.url).address, sorted(webhook.types or ())])
        key = f"Webhook {_host(webhook.url)}#{hashlib.sha256(identity.encode()).hexdigest()[:4]}"
        while key in keys:
            key += "+"
        keys.append(key)
    return keys
