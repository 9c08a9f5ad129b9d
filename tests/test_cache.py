import pytest

from yolo_rocm import cache
from yolo_rocm.errors import OutputError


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
