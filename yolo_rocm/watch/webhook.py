"""Posts each event to a URL."""

import time

import httpx2

from yolo_rocm.errors import OutputError
from yolo_rocm.inputs.credentials import escape_login
from yolo_rocm.system.download import REQUEST_ERRORS, describe, post
from yolo_rocm.watch.folder import encode
from yolo_rocm.watch.outbox import Outbox, Sender
from yolo_rocm.watch.schema import WebhookSettings
from yolo_rocm.watch.status import Record

# These refuse one event, which must not hold up the rest. Any other status is about the address,
# the login or the server, and the event waits for that to be put right.
_REFUSALS = (400, 409, 413, 422)
_SECONDS_BEFORE_A_SECOND_TRY = 0.25


class WebhookSender(Sender):
    def __init__(self, settings: WebhookSettings, outbox: Outbox) -> None:
        super().__init__(outbox)
        self._settings = settings

    def _send(self) -> None:
        types = self._settings.types
        while self.outbox.waiting or not self._closing.is_set():
            self._awake.clear()
            records = self.outbox.peek()
            for record in records:
                if self._is_past_deadline:
                    return
                if types is None or record.get("type") in types:
                    self._deliver(record)
                self.outbox.done()
            if not records and not self._closing.is_set():
                self._awake.wait()

    def _deliver(self, record: Record) -> None:
        status = self._post(record)
        if status in _REFUSALS:
            time.sleep(_SECONDS_BEFORE_A_SECOND_TRY)
            status = self._post(record)
        if status in _REFUSALS:
            self.outbox.note_drop(1, f"it refused {record['id']} with HTTP {status}")
        elif not 200 <= status < 300:
            hint = "Check its URL and headers." if status < 500 else "Check its server."
            raise OutputError(f"It answers HTTP {status}.", hint)
        self._note_success()

    def _post(self, record: Record) -> int:
        try:
            headers = httpx2.Headers(self._settings.headers)
            headers.setdefault("Content-Type", "application/json")
            headers.setdefault("Idempotency-Key", record["id"])
            url = escape_login(self._settings.url)
            return post(url, encode(record), headers, self._settings.timeout)
        except REQUEST_ERRORS as error:
            raise OutputError(
                f"Cannot post to it: {describe(error)}.", "Check its URL, headers and server."
            ) from None
