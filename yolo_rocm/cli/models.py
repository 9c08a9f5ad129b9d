"""yolo-rocm models"""

import json

import click

from yolo_rocm.cli import completion
from yolo_rocm.cli.options import family_option, json_option, option
from yolo_rocm.cli.terminal import Group, say
from yolo_rocm.errors import SettingError
from yolo_rocm.models.fetch import catalogue, checkpoint, hub
from yolo_rocm.models.fetch.hub import is_hub_address, parse_hub_address
from yolo_rocm.models.fetch.locate import MODEL_SUFFIXES, MODELS_FOLDER, locate_model, named_files
from yolo_rocm.models.load import summarise
from yolo_rocm.system import cache
from yolo_rocm.system.text import printable

_NAMES_SHOWN = 8


@click.group(
    cls=Group,
    examples={
        "See which models can be downloaded.": "models list",
        "Download one.": "models pull yolov8n",
        "See what a file is, and which classes it finds.": "models inspect best.onnx",
    },
)
def models() -> None:
    """List, download, inspect and remove models."""


@models.command("list", examples={"See which are already downloaded.": "models list"})
def list_models() -> None:
    """List the models that can be named with --model."""
    rows = [("NAME", "LICENCE", "TASK", "FILE")]
    for listing in catalogue.catalogue().values():
        place = next(map(str, named_files(listing.name)), "not downloaded")
        rows.append((listing.name, listing.licence, listing.task, place))
    rows += [(str(address), "", "", str(path)) for address, path in hub.downloads().items()]
    own = sorted(p for p in MODELS_FOLDER.glob("*") if p.suffix in (*MODEL_SUFFIXES, ".pt"))
    rows += [(path.name, "", "", str(path)) for path in own]
    width = max(len(name) for name, *_ in rows)
    for name, licence, task, place in rows:
        say(printable(f"{name:<{width}}  {licence:<10}  {task:<7}  {place}"))


@models.command(
    examples={
        "Download the default model.": "models pull",
        "Download a model by its name.": "models pull yolov8n",
    }
)
@click.argument("names", nargs=-1, shell_complete=completion.model_names)
def pull(names: tuple[str, ...]) -> None:
    """Download models, and print where each one is.

    NAMES come from `models list`, or are addresses like hf://owner/repo/file.onnx.
    With none, it downloads the default model.
    """
    listings = catalogue.catalogue()
    addresses = {name: parse_hub_address(name) for name in names if is_hub_address(name)}
    for name in names:
        if name not in listings and name not in addresses:
            raise SettingError(
                f'There is no model "{name}".',
                "Use a name from `yolo-rocm models list`, or hf://owner/repo/file.onnx.",
            )
    for name in names:
        path = hub.pull(addresses[name]) if name in addresses else catalogue.pull(listings[name])
        say(printable(str(path)))
    if not names:
        say(printable(str(locate_model(None))))


@models.command(
    examples={
        "Describe a model.": "models inspect best.onnx",
        "See all of its classes.": "models inspect best.onnx --json",
    },
    common=("--json",),
)
@click.argument("model", shell_complete=completion.models)
@family_option
@json_option
def inspect(model: str, family: str | None, as_json: bool) -> None:
    """Show a model's kind, input and classes."""
    facts = summarise(locate_model(model), family)
    if as_json:
        say(json.dumps(facts, indent=2))
        return
    if names := list(dict.fromkeys(facts.get("names") or ())):
        rest = ["... (--json lists them all)"] * (len(names) > _NAMES_SHOWN)
        facts["names"] = ", ".join(names[:_NAMES_SHOWN] + rest)
    for key, value in facts.items():
        if value is not None:
            text = ("yes" if value else "no") if isinstance(value, bool) else value
            say(printable(f"{key.replace('_', ' '):<18}{text}"))


@models.command(
    examples={"Free disk space, and keep the downloads.": "models clean"}, common=("--all",)
)
@option(
    "--all",
    "Remove downloads and all other stored state too. What is in use stays, as does what a "
    "stopped run needs.",
    "everything",
)
def clean(everything: bool) -> None:
    """Remove cached graphs and compiled programs. Your own files are never touched."""
    freed_bytes = cache.clear(everything)
    if everything:
        freed_bytes += catalogue.remove_downloads() + hub.remove_downloads()
        freed_bytes += checkpoint.remove_exports()
    say(printable(f"Freed {freed_bytes / 1e6:.1f} MB in {cache.state_folder()}"))
