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

from yolo_rocm.cli.options import FloatRange, quiet_option, shared_model_options, twinned
from yolo_rocm.cli.terminal import Command, allow_to_stop
from yolo_rocm.errors import YoloRocmError, pip_command
from yolo_rocm.models.locate import locate_model
from yolo_rocm.options import Options, ServerOptions
from yolo_rocm.serve.api_key import api_key

log = logging.getLogger(__name__)

_NAMED = re.compile(r"([\w.+-]+)=(.+)", re.DOTALL)
_POSITIVE = FloatRange(min=0, min_open=True, max=86400)
_MAX_PIXELS = 50_000_000
_SPARE_SECONDS = 5


@click.command(cls=Command, context_settings={"default_map": {"max_pixels": _MAX_PIXELS}})
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="[NAME=]MODEL",
    help="A model to serve, under its file's stem or NAME. Repeatable; the first is the default. "
    "Default: YOLO_ROCM_MODEL, or the default model.",
)
@twinned("--host", default=ServerOptions.host, show_default=True, help="0.0.0.0 for the network.")
@twinned("--port", type=click.IntRange(0, 65535), default=ServerOptions.port, show_default=True)
@twinned("--api-key", metavar="KEY", help="What HTTP clients must send. Best set by its variable.")
@twinned("--zmq", metavar="ENDPOINT", help="Also answer Frigate, such as on tcp://127.0.0.1:5555.")
@click.option(
    "--zmq-uploads",
    type=click.IntRange(0, 2000),
    default=0,
    metavar="MB",
    help="Take ONNX models up to this size from Frigate. Default: take none.",
)
@click.option(
    "--zmq-range",
    type=click.Choice(["auto", "1", "255"]),
    default="auto",
    show_default=True,
    help="The largest value in Frigate's float tensors.",
)
@click.option(
    "--zmq-channel-order",
    type=click.Choice(["rgb", "bgr"]),
    default="rgb",
    show_default=True,
    help="Frigate's input_pixel_format.",
)
@click.option(
    "--deadline",
    type=_POSITIVE,
    default=ServerOptions.deadline,
    show_default=True,
    metavar="SECONDS",
    help="After this, a silent worker is restarted, and a waiting request is refused.",
)
@click.option(
    "--queue",
    type=click.IntRange(min=1),
    default=ServerOptions.queue,
    show_default=True,
    help="How many requests may wait for each model.",
)
@click.option(
    "--max-body",
    type=_POSITIVE,
    default=ServerOptions.max_body,
    show_default=True,
    metavar="MB",
    help="The largest request.",
)
@click.option(
    "--client-timeout",
    type=_POSITIVE,
    default=ServerOptions.client_timeout,
    show_default=True,
    metavar="SECONDS",
    help="How long a client may take to send a request.",
)
@shared_model_options
@quiet_option
def serve(models: tuple[str, ...], quiet: bool, **settings: Any) -> None:
    """Be a detector for Frigate, Blue Iris, Home Assistant and other HTTP clients."""
    server = ServerOptions(**{own.name: settings.pop(own.name) for own in fields(ServerOptions)})
    options = Options.parse(**settings)
    options.require_one_device("serve")
    api_key(server.api_key, "--api-key")  # click takes an empty variable for an unset one.
    try:
        from yolo_rocm.serve.http_server import HttpServer
        from yolo_rocm.serve.routes import Routes
        from yolo_rocm.serve.service import Services
        from yolo_rocm.serve.zmq_server import ZmqServer
    except ModuleNotFoundError as error:
        raise YoloRocmError(
            f"serve needs {error.name}, which is not installed.",
            f"Install it with: {pip_command('install', 'aiohttp', 'prometheus-client', 'pyzmq')}",
        ) from error

    wanted = [_named(text) for text in models or [os.environ.get("YOLO_ROCM_MODEL") or None]]
    allow_to_stop(2 * server.deadline + _SPARE_SECONDS)
    with closing(Services(options, server)) as services, _closing_together() as listeners:
        started = [services.add(name, path) for name, path in wanted]
        listeners.append(HttpServer(Routes(services), server).close)
        if server.zmq:
            listeners.append(ZmqServer(services, server).close)
        with suppress(KeyboardInterrupt):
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
