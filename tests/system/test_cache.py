import os
from pathlib import Path

import pytest

from tests.support import scenes
from tests.support.cli import error_of, run
from yolo_rocm.errors import OutputError
from yolo_rocm.ray.model_files import ModelFiles
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.system import cache
from yolo_rocm.system.files import write_file


def fetch(key, built):
    def build(folder):
        built.append(key)
        (folder / "payload").write_bytes(bytes(400_000))
        return {"key": key}

    return cache.entry({"key": key}, build)


def use(keys):
    built = []
    for key in keys:
        with fetch(key, built) as entry:
            assert entry.facts == {"key": key}
    return "".join(built)


def test_each_key_is_built_once():
    assert use("abab") == "ab"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("payload", b""),
        ("payload", b"\1" * 400_000),
        ("entry.json", b'{"fa'),
        ("entry.json", b"[]"),
    ],
    ids=["cut", "changed", "cut manifest", "wrong manifest"],
)
def test_a_damaged_entry_is_rebuilt_with_a_notice(name, content, caplog):
    with fetch("a", []) as entry:
        (entry.folder / name).write_bytes(content)
    assert use("aa") == "a"
    assert "damaged" in caplog.text


def test_an_interrupted_build_leaves_nothing():
    def build(folder):
        (folder / "payload").write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), cache.entry({"key": "a"}, build):
        pass
    assert list((cache.state_folder() / "programs").iterdir()) == []


def test_the_least_recently_used_entry_goes_first(monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_CACHE_LIMIT_MB", "1")
    assert use("abac") == "abc"
    assert use("acb") == "b"


def test_an_entry_in_use_is_never_removed(monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_CACHE_LIMIT_MB", "0")
    with fetch("a", []) as entry:
        use("b")
        cache.clear()
        assert (entry.folder / "payload").exists()
    assert use("ab") == "b"


def test_an_unusable_folder_names_the_variable(monkeypatch, photo):
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(photo))
    with pytest.raises(OutputError, match="YOLO_ROCM_CACHE"):
        use("a")


def ship(byte):
    files = {"model/a.onnx": bytes([byte]) * 400_000}
    with ModelFiles(DetectorSettings.parse(model="model/a.onnx"), files).unpacked():
        return Path.cwd()


def test_shipped_models_obey_the_limit_once_nobody_holds_them(monkeypatch):
    monkeypatch.setenv("YOLO_ROCM_CACHE_LIMIT_MB", "1")
    held, released = ship(1), ship(2)
    cache.release(released)
    newest = ship(3)
    assert [folder.exists() for folder in (held, released, newest)] == [True, False, True]


def test_cleaning_everything_leaves_what_is_in_use_or_not_ours():
    held, root = ship(1) / "model/a.onnx", cache.state_folder()
    cache.release(ship(2))
    for name in (f"uploads/{'a' * 64}.onnx", "ray-home/a", "downloads/.a.partial", "uploads/mine"):
        write_file(root / name, b"")
        os.utime(root / name, (0, 0))
    assert run("models", "clean").stdout.startswith("Freed 0.0 MB")
    assert run("models", "clean", "--all").stdout.startswith("Freed 0.4 MB")
    left = {path for path in root.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert left == {held, root / "uploads/mine"}


@pytest.mark.usefixtures("default_to_the_small_model")
@pytest.mark.parametrize("by_limit", [False, True])
def test_only_the_notes_of_finished_runs_are_removed(photo, by_limit, monkeypatch):
    def interrupt_at_the_second(tally, result):
        if result.origin.name == "second.png":
            raise KeyboardInterrupt

    second = scenes.save(scenes.two_squares(), "second.png")
    if by_limit:
        monkeypatch.setenv("YOLO_ROCM_CACHE_LIMIT_MB", "0")
    with monkeypatch.context() as patch:
        patch.setattr("yolo_rocm.cli.progress.Tally.add", interrupt_at_the_second)
        run("detect", photo, second, "--results", "stopped.jsonl", status=130)
    run("detect", photo, second, "--results", "whole.jsonl")
    if not by_limit:
        run("models", "clean", "--all")
    assert len(list((cache.state_folder() / "runs").iterdir())) == 1
    run("detect", photo, second, "--results", "stopped.jsonl", "--resume")
    assert Path("stopped.jsonl").read_text() == Path("whole.jsonl").read_text()
    assert "no record" in error_of("detect", photo, "--results", "whole.jsonl", "--resume")
