import os
import subprocess
import tomllib

import pytest

from benchmarks import offline
from benchmarks.bundle import WHEELS, copy_data, publish


def folder_with(path, name, size):
    (path / "wheels").mkdir(parents=True)
    (path / "wheels" / name).write_bytes(bytes(size))
    return path


def test_a_bundle_replaces_the_last_one(tmp_path):
    target = folder_with(tmp_path / "bundle", "old", 1)
    assert publish(folder_with(tmp_path / "staged", "new", 99), target, 100) == 99
    assert [file.name for file in target.glob("wheels/*")] == ["new"]


def test_a_bundle_that_is_too_large_is_refused_and_the_last_one_stays(tmp_path):
    target = folder_with(tmp_path / "bundle", "old", 1)
    with pytest.raises(SystemExit, match="must be under"):
        publish(folder_with(tmp_path / "staged", "new", 100), target, 100)
    assert [file.name for file in target.glob("wheels/*")] == ["old"]


def test_missing_data_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"no models/yolov8n\.onnx"):
        copy_data(tmp_path, tmp_path / "copy")


def test_the_wheels_have_the_versions_that_the_project_asks_for():
    project = tomllib.loads((offline.CHECKOUT / "pyproject.toml").read_text())["project"]
    declared = {*project["dependencies"], *project["optional-dependencies"]["eval"]}
    assert set(WHEELS) - declared == {"ultralytics-thop"}


def test_a_package_is_missing_only_if_neither_the_machine_nor_the_bundle_has_it(tmp_path):
    (tmp_path / "carried.py").touch()
    needed = {"numpy": "numpy", "carried": "carried", "nowhere": "no-where"}
    assert offline.missing_packages(needed, str(tmp_path)) == ["no-where"]


def test_a_bundle_for_another_python_is_refused(tmp_path, monkeypatch):
    (tmp_path / "python-version").write_text("3.1")
    monkeypatch.setattr(offline, "BUNDLE", tmp_path)
    with pytest.raises(SystemExit, match=r"is for Python 3\.1, .*--python-version"):
        offline.main()


def test_make_installs_nothing_where_there_is_only_the_bundle(tmp_path):
    variables = [f"BUNDLE={tmp_path}", f"VENV={tmp_path}/none", "ARGS=--gpu torch", "PYTHON=theirs"]
    steps = subprocess.run(
        ["make", "--dry-run", "bench", *variables],
        cwd=offline.CHECKOUT,
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
        check=True,
    )
    assert steps.stdout == "theirs -m benchmarks.offline --gpu torch\n"
