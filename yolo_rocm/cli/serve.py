"""yolo-rocm serve"""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from yolo_rocm.cli.help import Section
from yolo_rocm.cli.options import (
    FloatRange,
    full_decode_option,
    option,
    quiet_option,
    section,
    shared_model_options,
    then_options,
    twinned,
)
from yolo_rocm.cli.terminal import Command
from yolo_rocm.errors import YoloRocmError, pip_command
from yolo_rocm.models.fetch.locate import locate_model
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.server import ServerSettings, api_key
from yolo_rocm.system.signals import allow_to_stop

log = logging.getLogger(__name__)

_NAMED = re.compile(r"([\w.+-]+)=(.+)", re.DOTALL)
_POSITIVE = FloatRange(min=0, min_open=True, max=86400)
_MAX_PIXELS = 50_000_000
_SPARE_SECONDS = 5


_frigate = section(
    Section.FRIGATE,
    twinned(
        "--zmq ENDPOINT",
        "Also answer Frigate's ZeroMQ detector here. An example is tcp://127.0.0.1:5555.",
    ),
    option(
        "--zmq-uploads MB",
        "Accept ONNX models up to this size from Frigate. 0 accepts none.",
        type=click.IntRange(0, 2000),
        default=0,
    ),
    option(
        "--zmq-range",
        "Say what the largest value in Frigate's float tensors is.",
        type=click.Choice(["auto", "1", "255"]),
        default="auto",
    ),
    option(
        "--zmq-channel-order",
        "Say what input_pixel_format is in Frigate's config.",
        type=click.Choice(["rgb", "bgr"]),
        default="rgb",
    ),
)

_limits = section(
    Section.LIMITS,
    option(
        "--deadline SECONDS",
        "Restart a silent worker, and refuse a waiting request, after this long.",
        type=_POSITIVE,
        default=ServerSettings.deadline,
    ),
    option(
        "--queue N",
        "Let N requests wait for each model.",
        type=click.IntRange(min=1),
        default=ServerSettings.queue,
    ),
    option(
        "--max-body MB", "Refuse a larger request.", type=_POSITIVE, default=ServerSettings.max_body
    ),
    option(
        "--client-timeout SECONDS",
        "Give a client this long to send its request.",
        type=_POSITIVE,
        default=ServerSettings.client_timeout,
    ),
)


@click.command(
    cls=Command,
    context_settings={"default_map": {"max_pixels": _MAX_PIXELS}},
    examples={
        "Answer programs on this machine, and print the address of a page to try.": "serve",
        "Serve two models, of which the first is the default.": (
            "serve --model yolov8n --model birds=best.onnx"
        ),
        "Answer the network. Set YOLO_ROCM_API_KEY first.": "serve --host 0.0.0.0",
        "Be Frigate's ZeroMQ detector too.": "serve --zmq tcp://127.0.0.1:5555",
    },
    common=("--model", "--host", "--port", "--api-key", "--zmq", "--classes", "--device"),
)
@option(
    "--model [NAME=]MODEL",
    "Serve this model, under NAME or its file's stem. Repeatable, and the first answers "
    "requests that name none. Default: YOLO_ROCM_MODEL, or the default model.",
    "models",
    multiple=True,
    section=Section.MODEL,
)
@twinned(
    "--host ADDRESS",
    "Listen here, or on 0.0.0.0 for the whole network.",
    default=ServerSettings.host,
)
@twinned(
    "--port N",
    "Listen on this port. 0 takes a free one.",
    type=click.IntRange(0, 65535),
    default=ServerSettings.port,
)
@twinned(
    "--api-key KEY",
    "Answer only HTTP clients that send this key. Other users can see a command line, so it is "
    "safer in the variable.",
)
@_frigate
@_limits
@shared_model_options
@then_options
@full_decode_option
@quiet_option
def serve(models: tuple[str, ...], quiet: bool, **flags: Any) -> None:
    """Be a detector for Frigate, Blue Iris, Home Assistant and HTTP clients."""
    server = ServerSettings(**{own.name: flags.pop(own.name) for own in fields(ServerSettings)})
    settings = DetectorSettings.parse(**flags)
    settings.model.require_one_device("serve")
    api_key(server.api_key, "--api-key")  # click takes an empty variable for an unset one.
    try:
        from yolo_rocm.serve.routes import Routes
        from yolo_rocm.serve.service import Services
        from yolo_rocm.serve.zmq_server import ZmqServer
        from yolo_rocm.web.server import HttpServer
    except ModuleNotFoundError as error:
        raise YoloRocmError(
            f"serve needs {error.name}, which is not installed.",
            f"Install it with: {pip_command('install', 'aiohttp', 'prometheus-client', 'pyzmq')}",
        ) from error

    wanted = [_named(text) for text in models or [os.environ.get("YOLO_ROCM_MODEL") or None]]
    allow_to_stop(2 * server.deadline + _SPARE_SECONDS)
    with closing(Services(settings, server)) as services, _closing_together() as listeners:
        started = [services.add(name, path) for name, path in wanted]
        listeners.append(HttpServer(Routes(services), server).close)
        if server.zmq:
            listeners.append(ZmqServer(services, server).close)
        with suppress(KeyboardInterrupt):
            started[0].detector.load_chain()
            services.wait_for_refusal(started)
    log.info("Stopped.")


@contextmanager
def _closing_together() -> Iterator[list[Callable[[], None]]]:
    """Closes the listeners in parallel, so that none accepts requests while another drains."""
    closers: list[Callable[[], None]] = []
    try:
        yield closers
    finally:
        threads = [threading.Thread(target=close, daemon=True) for close in closers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def _named(text: str | None) -> tuple[str, Path]:
    match = _NAMED.fullmatch(text) if text and not os.path.isfile(text) else None
    path = locate_model(match[2] if match else text)
    return match[1] if match else path.stem, path
