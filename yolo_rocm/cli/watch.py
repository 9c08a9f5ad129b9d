"""yolo-rocm watch"""

import json
import logging
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from yolo_rocm.cli.completion import files
from yolo_rocm.cli.options import option, overwrite_option, quiet_option
from yolo_rocm.cli.terminal import FAILED, Command, say, show_error
from yolo_rocm.errors import SettingError, YoloRocmError, pip_command, require
from yolo_rocm.system.files import writing
from yolo_rocm.system.signals import allow_to_stop

if TYPE_CHECKING:
    from yolo_rocm.watch.config import Config

log = logging.getLogger(__name__)

_STOP_SECONDS = 20
_EXTRA = "pydantic paho-mqtt aiohttp prometheus-client"


@click.command(
    cls=Command,
    examples={
        "Try the config and each camera, and draw the zones on a still.": (
            "watch watch.yaml --check"
        ),
        "Watch until stopped.": "watch watch.yaml",
        "Print what has happened.": "watch watch.yaml --events",
    },
    common=("--check", "--events", "--schema"),
)
@click.argument(
    "config_file", metavar="CONFIG.yaml", type=Path, required=False, shell_complete=files
)
@option(
    "--check",
    "Check the config, the model and each camera, and stop. It draws each camera's zones on a "
    "still.",
    "is_check",
)
@option(
    "--output DIR",
    "Put the stills of --check here. Default: check/ in the storage folder.",
    type=Path,
)
@option(
    "--events",
    "Print the log of events as JSON lines, and stop. The storage folder can stand in for "
    "the config.",
)
@option("--schema", "Print the config's JSON Schema, for an editor.")
@overwrite_option
@quiet_option
def watch(
    config_file: Path | None,
    is_check: bool,
    output: Path | None,
    events: bool,
    schema: bool,
    overwrite: bool,
    quiet: bool,
) -> None:
    """Watch cameras, and send their events to MQTT, webhooks and a log.

    CONFIG.yaml lists the cameras and their zones. docs/watch.md describes it.
    """
    require("pydantic", "watch needs the extra yolo-rocm[watch]", _EXTRA)
    from yolo_rocm.watch.check import check
    from yolo_rocm.watch.config import read_config
    from yolo_rocm.watch.event_log import export
    from yolo_rocm.watch.schema import json_schema
    from yolo_rocm.watch.service import Service

    if schema:
        return say(json.dumps(json_schema(), indent=1))
    if config_file is None:
        raise click.UsageError("Give a CONFIG.yaml. docs/watch.md has an example.")
    _check_flags(is_check, output, overwrite, events)
    if events:
        folder = config_file if config_file.is_dir() else read_config(config_file).storage.folder
        with writing("standard output"):
            sys.stdout.buffer.writelines(line + b"\n" for line in export(folder))
            sys.stdout.buffer.flush()
        return None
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


def _check_flags(is_check: bool, output: Path | None, overwrite: bool, events: bool) -> None:
    if output and not is_check:
        raise SettingError("--output is only for --check.", 'Set "folder" under "storage".')
    if overwrite and not is_check:
        raise SettingError("--overwrite is only for --check.", "watch replaces no other file.")
    if events and is_check:
        raise SettingError("--events and --check are separate jobs.", "Give one of them.")


def _require_extra(config: "Config") -> None:
    for setting, key, modules in (
        (config.mqtt, "mqtt", ["paho"]),
        (config.page, "page", ["aiohttp", "prometheus_client"]),
    ):
        if setting and not all(map(find_spec, modules)):
            command = pip_command("install", *_EXTRA.split())
            raise YoloRocmError(
                f'"{key}" needs the extra yolo-rocm[watch], which is not installed.',
                f'Set "{key}: false", or install it with: {command}',
            )
