import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.deliveries import delivering, logged, receiving
from tests.support.mosquitto import Mosquitto, wait_for
from yolo_rocm.errors import OutputError
from yolo_rocm.watch.schema import MqttSettings, WebhookSettings

PROJECT = Path(__file__).parents[2]
LOG_FOR_EVER = f"""
import sys, time
sys.path.insert(0, {str(PROJECT)!r})
from tests.support.deliveries import delivering, events
from yolo_rocm.watch.schema import MqttSettings, WebhookSettings

mqtt = MqttSettings(host="127.0.0.1", port=int(sys.argv[1]))
webhook = WebhookSettings(url=sys.argv[2])
with delivering(mqtt, [webhook]) as delivery:
    while True:
        print(delivery.log(events(1))[0]["id"], flush=True)
        time.sleep(0.005)
"""


def first_arrivals(records):
    return list({record["id"]: record for record in records}.values())


def test_a_kill_loses_no_logged_event_and_leaves_the_will():
    with Mosquitto("broker") as broker, receiving() as hook:
        heard, confirmed = broker.listen(), []
        for count in (5, 23):
            command = [sys.executable, "-c", LOG_FOR_EVER, str(broker.port), hook.url]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
                try:
                    confirmed += [child.stdout.readline().strip() for _ in range(count)]
                    wait_for(lambda: heard.last("yolo-rocm/availability") == b"online")
                    with pytest.raises(OutputError, match="Another yolo-rocm watch is using"):
                        delivering()
                finally:
                    child.kill()
                confirmed += child.stdout.read().split()
            wait_for(lambda: heard.last("yolo-rocm/availability") == b"offline")
        mqtt = MqttSettings(host=broker.host, port=broker.port)
        with delivering(mqtt, [WebhookSettings(url=hook.url)]) as delivery:
            records = logged()
            assert set(confirmed) <= {record["id"] for record in records}
            assert delivery.totals("door") == {("gate", "person", "in"): len(records)}
            wait_for(lambda: first_arrivals(heard.events()) == records == first_arrivals(hook.took))


def test_the_settings_import_without_paho_or_the_http_client():
    code = "import sys, yolo_rocm.watch.delivery; print({'paho', 'httpx2'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PROJECT) == b"set()\n"
