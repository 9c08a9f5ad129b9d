"""Turns a PyTorch checkpoint into an ONNX file, with the user's own Ultralytics.

Unpickling can run code, so only Ultralytics opens one: in another process, and restricted.
"""

import io
import logging
import os
import pickletools
import re
import shlex
import shutil
import sys
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from yolo_rocm.errors import ModelError, reason
from yolo_rocm.models.classifier import ClassifierFile
from yolo_rocm.models.onnx_file import OnnxFile
from yolo_rocm.system import cache, child
from yolo_rocm.system.files import replacing, sha256, writing
from yolo_rocm.system.progress import Tick, slow_step

log = logging.getLogger(__name__)

_SUFFIXES = (".pt", ".pth")
# torch.save writes a zip of pickles, and before that wrote bare ones, of protocol 2 to 5.
_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_MAX_PICKLE_BYTES = 16_000_000
_PICKLES_IN_OLD_FORMAT = 4

_NAME_LENGTH = 24
_DIGEST_FILE = "sha256"
# Ultralytics takes some file names for other architectures, or for models to download.
_COPY = "model.pt"

_OLDEST = {"Ultralytics": "8.4.93", "PyTorch": "2.6"}
"""Anything older ignores ULTRALYTICS_SAFE_LOAD=1. (8.4.67 to 8.4.92 know only "true".)"""
_VERSIONS = re.compile(r"Ultralytics (?:YOLOv)?(\d+(?:\.\d+)+).* torch-(\d+(?:\.\d+)+)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_EXCEPTION = re.compile(r"^([\w.]+(?:Error|Exception)): (.*)", re.MULTILINE)
_MISSING_MODULE = re.compile(r"No module named '(onnx\w*)'")
_SETTINGS = {
    "ULTRALYTICS_SAFE_LOAD": "1",
    # Should Ultralytics ask for a full unpickle all the same, PyTorch refuses.
    "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1",
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "0",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
    "YOLO_VERBOSE": "true",
    "ULTRALYTICS_API_KEY": "",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "CUDA_VISIBLE_DEVICES": "-1",
}

_EXPORT_PY = "python export.py --weights {} --include onnx"
_REPOSITORIES = (
    (
        r"yolov6\.models\.",
        "meituan/YOLOv6",
        "python deploy/ONNX/export_onnx.py --weights {} --img 640 --batch 1",
    ),
    (r"models\.(common RepNCSPELAN4|yolo (Dual|Triple)?DDetect)$", "WongKinYiu/yolov9", _EXPORT_PY),
    (
        r"models\.(common (MP|SP|SPPCSPC)|yolo I(Aux)?Detect)$",
        "WongKinYiu/yolov7",
        "python export.py --weights {} --grid --simplify",
    ),
    (r"(yolov5\.)?models\.yolo ", "ultralytics/yolov5", _EXPORT_PY),
)
"""A class that tells each, and its export command. v7 and v9 are forks of v5, so they go first."""


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def refuse_misnamed(path: Path, start: bytes) -> None:
    """Refuses a checkpoint under another suffix. `start` is the file's first bytes."""
    if start.startswith(_STARTS):
        renamed = path.with_suffix(".pt")
        raise ModelError(
            f'"{path}" is a zip or a pickle, like a PyTorch checkpoint.',
            f'If it is one, rename it to "{renamed.name}", and pass that or export it: '
            f"{_yolo_export(renamed)}",
        )


def exported(checkpoint: Path) -> Path:
    """Its ONNX export, under the same stem.

    Exports are kept like downloads, outside the cache's limit and keyed on the checkpoint alone,
    because Ultralytics may be gone when one is next needed.
    """
    digest = sha256(checkpoint)
    folder = _root() / digest[:_NAME_LENGTH]
    path = folder / f"{checkpoint.stem}.onnx"
    if not _is_intact(path):
        with cache.locked(folder.name), writing(folder):
            # Another process may have made it by now, or the same bytes had another name.
            twin = next(filter(_is_intact, [path, *folder.glob("*.onnx")]), None)
            if twin is None:
                _export(checkpoint, digest, path)
            elif twin != path:
                with replacing(path) as new:
                    shutil.copyfile(twin, new)
    log.info('Using the ONNX export of "%s", which is kept in "%s".', checkpoint, path)
    return path


def exports_called(stem: str) -> list[Path]:
    return [folder / f"{stem}.onnx" for folder in _root().glob("*")]


def remove_exports() -> int:
    """Returns the bytes freed."""
    return cache.remove_folders(_root(), "[0-9a-f]" * _NAME_LENGTH)


def _root() -> Path:
    return cache.state_folder().absolute() / "exports"


def _is_intact(path: Path) -> bool:
    with suppress(OSError):
        return sha256(path).encode() == path.with_name(_DIGEST_FILE).read_bytes()
    return False


def _export(checkpoint: Path, digest: str, path: Path) -> None:
    """The folder of `path` appears only when the export is complete."""
    folder, scratch = path.parent, path.parent.with_suffix(".partial")
    if folder.exists():
        log.warning('The export of "%s" is damaged, so it must be made again.', checkpoint)
    _refuse_other_makers(checkpoint)
    work = scratch / "work"
    ultralytics = _find_ultralytics(checkpoint, work)
    for stale in (folder, scratch):
        shutil.rmtree(stale, ignore_errors=True)
    step = f'Exporting "{checkpoint}" to ONNX with {ultralytics.name}, once'
    with replacing(folder, scratch), slow_step(step, is_long=True) as tick:
        work.mkdir(parents=True)
        # The export is written beside the checkpoint, so Ultralytics gets a copy.
        if sha256(shutil.copyfile(checkpoint, work / _COPY)) != digest:
            raise ModelError(
                f'"{checkpoint}" changed while it was being read.',
                "Wait for training to end, or use a copy.",
            )
        _check_versions(ultralytics, checkpoint, tick)
        onnx = _export_at_any_size(ultralytics, checkpoint, tick)
        (scratch / _DIGEST_FILE).write_text(sha256(onnx))
        onnx.rename(scratch / path.name)
        shutil.rmtree(work)


def _refuse_other_makers(checkpoint: Path) -> None:
    classes = _pickled_classes(checkpoint)
    for pattern, repository, command in _REPOSITORIES:
        if any(re.match(pattern, name) for name in classes):
            raise ModelError(
                f'"{checkpoint}" is a checkpoint of the {repository} repository, '
                "which the Ultralytics package cannot export.",
                f"If you trust it, run this in a clone of https://github.com/{repository}, and "
                f"pass the .onnx: {command.format(shlex.quote(str(checkpoint.absolute())))}",
            )
    packages = {re.split(r"[. ]", name)[0] for name in classes}
    if "torch" in packages and "ultralytics" not in packages:
        raise ModelError(
            f'"{checkpoint}" holds PyTorch weights, but no Ultralytics model.',
            "Export it to ONNX with the code that trained it. models/README.md has the commands.",
        )


def _pickled_classes(checkpoint: Path) -> set[str]:
    """Each as "module name". `genops` only parses: it imports and calls nothing."""
    classes: set[str] = set()
    damage = (ValueError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error)
    with suppress(*damage):
        pickles = io.BytesIO(_read_pickles(checkpoint))
        for _ in range(_PICKLES_IN_OLD_FORMAT):
            steps = pickletools.genops(pickles)
            classes |= {str(name) for opcode, name, _ in steps if opcode.name == "GLOBAL"}
    return classes


def _read_pickles(checkpoint: Path) -> bytes:
    if not zipfile.is_zipfile(checkpoint):
        with checkpoint.open("rb") as file:
            return file.read(_MAX_PICKLE_BYTES)
    with zipfile.ZipFile(checkpoint) as archive:
        for name in archive.namelist():
            if name.endswith("/data.pkl"):
                with archive.open(name) as member:
                    return member.read(_MAX_PICKLE_BYTES)
    return b""


@dataclass(frozen=True)
class _Ultralytics:
    name: str
    command: list[str]
    python_path: str
    folder: Path
    """Where it runs and keeps its settings, so that the user's are neither read nor changed."""

    def run(self, tick: Tick, *arguments: str) -> tuple[int, str]:
        """The exit status, and what it printed."""
        folder = str(self.folder)
        settings = {**_SETTINGS, "PYTHONPATH": self.python_path, "YOLO_CONFIG_DIR": folder}
        command = [*self.command, *arguments]
        status, printed = child.run_program(command, folder, settings, lambda _: tick(0))
        return status, _COLOUR.sub("", printed)


def _find_ultralytics(checkpoint: Path, folder: Path) -> _Ultralytics:
    if program := shutil.which("yolo"):
        # It may belong to another Python, which must not see our packages.
        theirs = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        name, command, paths = f'"{program}"', [str(Path(program).absolute())], list(theirs)
    elif (spec := find_spec("ultralytics")) and spec.origin:  # A bare folder has no origin.
        code = "from ultralytics.cfg import entrypoint; entrypoint()"
        name, command, paths = "this Python's Ultralytics", [sys.executable, "-c", code], sys.path
    else:
        raise ModelError(
            f'"{checkpoint}" is a PyTorch checkpoint. Exporting it takes Ultralytics, '
            "which is neither on PATH as `yolo` nor importable.",
            "Run `pip install ultralytics onnx` and try again, or run this where you trained it "
            f"and pass the .onnx: {_yolo_export(checkpoint)}",
        )
    return _Ultralytics(name, command, os.pathsep.join(map(os.path.abspath, paths)), folder)


def _check_versions(ultralytics: _Ultralytics, checkpoint: Path, tick: Tick) -> None:
    status, printed = ultralytics.run(tick, "checks")
    if not (found := _VERSIONS.search(printed)):
        if status:
            raise ModelError(
                f"Cannot run {ultralytics.name}: {_cause(status, printed)}.",
                f"Repair it, or run this elsewhere and pass the .onnx: {_yolo_export(checkpoint)}",
            )
        log.warning(
            "Cannot tell the version of %s, so it may ignore ULTRALYTICS_SAFE_LOAD. "
            "PyTorch 1.13 and later still restrict the load.",
            ultralytics.name,
        )
        return
    for (package, oldest), version in zip(_OLDEST.items(), found.groups(), strict=True):
        if [*map(int, version.split("."))] < [*map(int, oldest.split("."))]:
            raise ModelError(
                f'"{checkpoint}" was not opened, because {ultralytics.name} has {package} '
                f"{version}, which would run any code in it.",
                f"Upgrade to {package} {oldest} or later. Or, {_by_hand(checkpoint)}",
            )


def _export_at_any_size(ultralytics: _Ultralytics, checkpoint: Path, tick: Tick) -> Path:
    """Exports with a dynamic size, or with a fixed one if that fails."""
    onnx = (ultralytics.folder / _COPY).with_suffix(".onnx")
    export = partial(ultralytics.run, tick, "export", f"model={_COPY}", "format=onnx", "device=cpu")
    status, printed = export("dynamic=True")
    if status or not onnx.is_file():
        obstacle: str | None = _cause(status, printed)
        if status < 0 or _is_refused(printed) or _MISSING_MODULE.search(printed):
            raise _failure(ultralytics, checkpoint, status, printed)
    elif (obstacle := _why_unusable(onnx)) is None:
        return onnx
    onnx.unlink(missing_ok=True)
    status, printed = export("dynamic=False")
    if status or not onnx.is_file():
        raise _failure(ultralytics, checkpoint, status, printed)
    if _why_unusable(onnx) is None:  # Otherwise the size was not at fault, and loading says why.
        log.warning("Exported at a fixed size, because a dynamic one failed: %s.", obstacle)
    return onnx


def _why_unusable(onnx: Path) -> str | None:
    try:
        if not ClassifierFile.of(onnx):
            OnnxFile(onnx)
    except ModelError as error:
        return error.message.replace(str(onnx), onnx.name).rstrip(".")
    return None


def _is_refused(printed: str) -> bool:
    return "Weights only load failed" in printed


def _failure(ultralytics: _Ultralytics, checkpoint: Path, status: int, printed: str) -> ModelError:
    cause, hint = _cause(status, printed), f"Ultralytics can say more: {_by_hand(checkpoint)}"
    if not zipfile.is_zipfile(checkpoint):
        cause = "it is cut short, a Git LFS pointer, or no checkpoint"
        hint = f"Copy or download it again. Or, {_by_hand(checkpoint)}"
    elif _is_refused(printed):
        name = re.search(r"GLOBAL ([\w.]+)", printed)
        cause = f"its safe loading does not allow {name[1] if name else 'what the file holds'}"
        hint = f"Try a newer Ultralytics. Or, {_by_hand(checkpoint)}"
    elif missing := _MISSING_MODULE.search(printed):
        cause = f"its Python has no {missing[1]}"
        hint = f"Run `pip install {missing[1]}` in that environment. Or, {_by_hand(checkpoint)}"
    return ModelError(f'Cannot export "{checkpoint}" with {ultralytics.name}: {cause}.', hint)


def _cause(status: int, printed: str) -> str:
    if status < 0:
        return f"it was killed by signal {-status}"
    if not status:
        return "it wrote no ONNX file"
    raised = [f"{text} ({kind})" for kind, text in _EXCEPTION.findall(printed)]
    lines = raised or printed.strip().splitlines()
    return reason(Exception(lines[-1])) if lines else f"it exited with status {status}"


def _by_hand(checkpoint: Path) -> str:
    return f"if you trust the file, export it and pass the .onnx: {_yolo_export(checkpoint)}"


def _yolo_export(checkpoint: Path) -> str:
    return f"yolo export model={shlex.quote(str(checkpoint))} format=onnx"
