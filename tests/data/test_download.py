import hashlib
import re
import zipfile
from pathlib import Path

import pytest

from tests.data.download import provide_all
from tests.data.sources import Source, read_sources
from tests.support.servers import serving
from yolo_rocm.models.fetch.catalogue import catalogue

FOLDER = Path("data")


def source(content, address):
    return Source(hashlib.sha256(content).hexdigest(), address)


def contents():
    return {path.name: path.read_bytes() for path in FOLDER.rglob("*") if path.is_file()}


def test_failures_are_named_and_a_second_run_gets_only_what_is_missing_or_damaged(capsys):
    routes = {"/a": b"a", "/b": b"b", "/changed": b"other"}
    with serving(routes) as (url, asked):
        names = ("a", "b", "changed", "gone")
        sources = {f"in/{name}": [source(name.encode(), f"{url}/{name}")] for name in names}
        assert provide_all(FOLDER, sources) == 1
        assert contents() == {"a": b"a", "b": b"b"}
        failed = dict(re.findall(r"Failed in/(\w+): .*(SHA-256|404)", capsys.readouterr().err))
        assert failed == {"changed": "SHA-256", "gone": "404"}

        routes |= {"/changed": b"changed", "/gone": b"gone"}
        (FOLDER / "in/b").write_bytes(b"damaged")
        asked.clear()
        assert provide_all(FOLDER, sources) == 0
    assert sorted(asked) == ["/b", "/changed", "/gone"]
    assert contents() == {name: name.encode() for name in names}


def test_a_second_choice_is_announced_and_kept(capsys):
    with serving({"/copy": b"copy"}) as (url, asked):
        sources = {"a": [source(b"first", f"{url}/first"), source(b"copy", f"{url}/copy")]}
        assert provide_all(FOLDER, sources) == provide_all(FOLDER, sources) == 0
    assert asked == ["/first", "/copy"]
    assert f"Got a from {url}/copy" in capsys.readouterr().err


def test_a_file_comes_out_of_a_wheel_by_pips_own_settings(monkeypatch, capsys):
    with zipfile.ZipFile("sample-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sample-1.dist-info/METADATA", "Name: sample\nVersion: 1\n")
        wheel.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr("sample/a", b"a")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path.cwd()))
    address = "pypi:sample==1#sample/a"
    assert provide_all(FOLDER, {"a": [source(b"a", address)], "b": [source(b"b", address)]}) == 1
    assert contents() == {"a": b"a"}
    assert f"Failed b: {address} has the SHA-256" in capsys.readouterr().err


def test_a_missing_client_is_named(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert provide_all(FOLDER, {"a": [source(b"a", "npm:sample@1#package/a")]}) == 1
    assert "Failed a: npm is not installed." in capsys.readouterr().err


def test_every_source_has_a_sha256():
    hashes = [each.sha256 for sources in read_sources().values() for each in sources]
    assert hashes
    assert [each for each in hashes if not re.fullmatch("[0-9a-f]{64}", each)] == []


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n-pose", "yunet"])
def test_the_first_choice_of_a_model_is_the_one_that_users_get(name):
    entry = catalogue()[name]
    assert read_sources()[f"models/{name}.onnx"][0] == (entry.sha256, entry.source)
