"""A stand-in for Ultralytics' `yolo` program, and checkpoints for it.

Its "export" is the ONNX file that the checkpoint's zip holds. It runs as a script, so it imports
only the standard library.
"""

import json
import os
import sys
import time
import zipfile
from pathlib import Path

ULTRALYTICS_CLASSES = ("ultralytics.nn.tasks DetectionModel", "torch HalfStorage")


def pickle_naming(*classes):
    names = "".join("c{}\n{}\n".format(*name.split()) for name in classes)
    return b"\x80\x02" + names.encode() + b"."


def checkpoint(name, onnx=b"", classes=ULTRALYTICS_CLASSES):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("best/data.pkl", pickle_naming(*classes))
        archive.writestr("best/data/0", onnx)
    return Path(name)


class StandIn:
    """`yolo` in the folder `bin`, and the package `ultralytics` in `packages`."""

    def __init__(self, folder):
        self.bin, self.packages, self._folder = folder / "bin", folder / "packages", folder
        code = f"import runpy; runpy.run_path({__file__!r})['main']({str(folder)!r})"
        (self.packages / "ultralytics").mkdir(parents=True)
        (self.packages / "ultralytics/__init__.py").touch()
        (self.packages / "ultralytics/cfg.py").write_text(f"def entrypoint(): {code}\n")
        self.bin.mkdir()
        (self.bin / "yolo").write_text(f"#!{sys.executable}\n{code}\n")
        (self.bin / "yolo").chmod(0o755)
        (folder / "calls.jsonl").touch()
        self.behave()

    def behave(self, **behaviour):
        draft = self._folder / "behaviour.draft"  # A waiting export must never read half of it.
        draft.write_text(json.dumps(behaviour))
        draft.replace(self._folder / "behaviour.json")

    def uninstall(self):
        (self.bin / "yolo").unlink()

    @property
    def exports(self):
        lines = (self._folder / "calls.jsonl").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]


def main(folder):
    def behaviour(name, default=None):
        return json.loads(Path(folder, "behaviour.json").read_text()).get(name, default)

    if sys.argv[1:] == ["checks"]:
        print(behaviour("banner", "Ultralytics 8.4.100 \U0001f680 Python-3.12.1 torch-2.10.0+cpu"))
        sys.exit(behaviour("checks_error"))
    settings = dict(argument.split("=") for argument in sys.argv[2:])
    with Path(folder, "calls.jsonl").open("a") as calls:
        print(json.dumps({**settings, "pid": os.getpid(), "env": dict(os.environ)}), file=calls)
    while behaviour("waits"):
        time.sleep(0.02)
    is_dynamic, model = settings["dynamic"] == "True", Path(settings["model"])
    if error := behaviour("error") or (is_dynamic and behaviour("dynamic_error")):
        sys.exit(error)
    with zipfile.ZipFile(model) as archive:
        onnx = archive.read("best/data/0")
    is_cut = is_dynamic and behaviour("cuts_dynamic")
    model.with_suffix(".onnx").write_bytes(onnx[:100] if is_cut else onnx)
