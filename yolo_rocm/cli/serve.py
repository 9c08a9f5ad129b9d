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

from yolo_rocm.cli.options import (
    FloatRange,
    full_decode_option,
    option,
    quiet_option,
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


@click.command(cls=Command, context_settings={"default_map": {"max_pixels": _MAX_PIXELS}})
@option(
    "--model [NAME=]MODEL",
    "A model to serve, under its file's stem or NAME. Repeatable; the first is the default. "
    "Default: YOLO_ROCM_MODEL, or the default model.",
    "models",
    multiple=True,
)
@twinned("--host", "0.0.0.0 for the network.", default=ServerSettings.host, type=str)
@twinned(
    "--port", "0 takes a free one.", type=click.IntRange(0, 65535), default=ServerSettings.port
)
@twinned("--api-key KEY", "What HTTP clients must send. Best set by its variable.")
@twinned("--zmq ENDPOINT", "Also answer Frigate, such as on tcp://127.0.0.1:5555.")
@option(
    "--zmq-uploads MB",
    "Take ONNX models up to this size from Frigate. 0 takes none.",
    type=click.IntRange(0, 2000),
    default=0,
)
@option(
    "--zmq-range",
    "The largest value in Frigate's float tensors.",
    type=click.Choice(["auto", "1", "255"]),
    default="auto",
)
@option(
    "--zmq-channel-order",
    "Frigate's input_pixel_format.",
    type=click.Choice(["rgb", "bgr"]),
    default="rgb",
)
@option(
    "--deadline SECONDS",
    "After this, a silent worker is restarted, and a waiting request is refused.",
    type=_POSITIVE,
    default=ServerSettings.deadline,
)
@option(
    "--queue",
    "How many requests may wait for each model.",
    type=click.IntRange(min=1),
    default=ServerSettings.queue,
)
@option("--max-body MB", "The largest request.", type=_POSITIVE, default=ServerSettings.max_body)
@option(
    "--client-timeout SECONDS",
    "How long a client may take to send a request.",
    type=_POSITIVE,
    default=ServerSettings.client_timeout,
)
@shared_model_options
@then_options
@full_decode_option
@quiet_option
def serve(models: tuple[str, ...], quiet: bool, **flags: Any) -> None:
    """Be a detector for Frigate, Blue Iris, Home Assistant and other HTTP clients."""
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
