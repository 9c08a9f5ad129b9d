"""yolo-rocm watch"""

import logging
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from yolo_rocm.cli.options import overwrite_option, quiet_option
from yolo_rocm.cli.terminal import FAILED, Command, allow_to_stop, say, show_error
from yolo_rocm.errors import SettingError, YoloRocmError, pip_command

if TYPE_CHECKING:
    from yolo_rocm.watch.config import Config

log = logging.getLogger(__name__)

_STOP_SECONDS = 20


@click.command(cls=Command)
@click.argument("config_file", metavar="CONFIG.yaml", type=Path)
@click.option(
    "--check",
    "is_check",
    is_flag=True,
    help="Check the file, the model and each camera, draw its zones on a still, and stop.",
)
@click.option(
    "--output",
    type=Path,
    metavar="FOLDER",
    help="Where --check puts its stills. Default: check/ in the storage folder.",
)
@overwrite_option
@quiet_option
def watch(
    config_file: Path, is_check: bool, output: Path | None, overwrite: bool, quiet: bool
) -> None:
    """Watch cameras, and send their events to MQTT, webhooks and a log.

    docs/watch.md describes the file.
    """
    from yolo_rocm.watch.check import check
    from yolo_rocm.watch.config import read_config
    from yolo_rocm.watch.service import Service

    if output and not is_check:
        raise SettingError("--output is only for --check.", 'Set "folder" under "storage".')
    if overwrite and not is_check:
        raise SettingError("--overwrite is only for --check.", "watch replaces no other file.")
    config = read_config(config_file)
    _require_extra(config)
    if not is_check:
        allow_to_stop(_STOP_SECONDS)
        with suppress(KeyboardInterrupt):
            Service(config).run()
        return log.info("Stopped.")
    has_failed = False
    for outcome in check(config, output or config.storage.folder / "check", overwrite):
        if isinstance(outcome, str):
            say(outcome)
        else:
            show_error(outcome)
            has_failed = True
    if has_failed:
        click.get_current_context().exit(FAILED)


def _require_extra(config: "Config") -> None:
    for setting, key, modules in (
        (config.mqtt, "mqtt", ["paho"]),
        (config.page, "page", ["aiohttp", "prometheus_client"]),
    ):
        if setting and not all(map(find_spec, modules)):
            command = pip_command("install", "paho-mqtt", "aiohttp", "prometheus-client")
            raise YoloRocmError(
                f'"{key}" needs the extra yolo-rocm[watch], which is not installed.',
                f'Set "{key}: false", or install it with: {command}',
            )
