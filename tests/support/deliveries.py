"""Events, a loopback webhook, and deliveries that close themselves."""

import json
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from yolo_rocm.outputs.records import iso_time
from yolo_rocm.watch.delivery import Delivery
from yolo_rocm.watch.event_log import export
from yolo_rocm.watch.schema import StorageSettings

FOLDER = Path("store")


def event(track=1, type="appear", source="door", **more):
    record = {"type": type, "source": source, "track_id": track, "label": "person"}
    return record | {"wall_time": iso_time(time.time())} | more


def events(count):
    return [event(track, "cross", line="gate", direction="in") for track in range(count)]


def delivering(mqtt=None, webhooks=(), cameras=(), folder=FOLDER, **limits):
    storage = StorageSettings.model_construct(
        folder=Path(folder), **limits
    )  # Also below the limits.
    delivery = Delivery(storage, mqtt, webhooks, lambda: list(cameras))
    delivery.start()
    return closing(delivery)


def logged(folder=FOLDER):
    return [json.loads(line) for line in export(Path(folder))]


def open_to_others(folder):
    paths = folder, *folder.rglob("*")
    return {str(path.relative_to(folder)) for path in paths if path.stat().st_mode & 0o077}


def problem(delivery):
    return " ".join(text for text in delivery.problems().values() if text)


@contextmanager
def receiving(answer=lambda record: 200):
    """Yields a server with `url`, `answer`, its `requests`, and the records that it `took`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if not body:  # The sender was killed after the headers.
                return
            record = json.loads(body)
            server.requests.append((self.path, self.headers))
            status = server.answer(record)
            if status == 200:
                server.took.append(record)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        server.answer, server.requests, server.took = answer, [], []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
