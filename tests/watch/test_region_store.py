"""Saving regions into configs of every layout, and making the same change by hand."""

import errno
import json
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from yolo_rocm.errors import OutputError, YoloRocmError
from yolo_rocm.settings.regions import Region
from yolo_rocm.system import rewrite
from yolo_rocm.watch.config import read_config
from yolo_rocm.watch.region_store import RegionStore
from yolo_rocm.watch.region_text import Change

PATH = Path("watch.yaml")
URL = "rtsp://admin:typed-secret@127.0.0.1/${SECRET}"
DOOR = {
    "url": URL,
    "lines": {"gate": [0.5, 0, 0.5, 1]},
    "zones": {"porch": [64, 180, 256, 324], "007": [[0, 0], [1, 0], [1, 1]]},
    "ignore": [[0, 0, 0.3, 0.1]],
}
USUAL = f"""# My cameras
cameras:
  door:   # in front
    url: '{URL}'
    lines:
      gate:   [ 0.5, 0, 0.5, 1 ]   # to the road
    zones:
      # by the step
      porch: [64, 180, 256, 324]
      007: [[0, 0], [1, 0], [1, 1]]
    ignore:
      - [0, 0, 0.3, 0.1]

  no:
    url: "{URL}"
"""
LAYOUTS = {
    "usual": USUAL,
    "wide": f"---\ncameras:\n    door:\n        zones:  # none yet\n        url: {URL}",
    "nested lists": f"""cameras:
 door:
  zones:
   porch:
   - - 0   # left
     - 0
   - [1, 1]
  ignore:
  - - 0
    - 0
    - 5
    - 5
  - 0,0,9,9  # the clock
  url: >-
    {URL}

page: false
""",
    "short forms": f"""cameras:
  door:
    url: {URL}
    ignore: [0, 0, 0.3, 0.1]
    lines: {{}}
    zones: {{porch: "${{PORCH}}"}}
  yard:
    url: {URL}
    lines: ~
    ignore: {{clock: '0,0,9,9'}}
  shed:
    url: {URL}
    ignore: ${{PORCH}}
""",
    "flow": f"""cameras:
  door: {{url: "{URL}", zones: {{a: [0,0,1,1], b: [0,0,9,9],}}, ignore: []}}
  yard: {{
    zones: {{
      a: [0,0,1,1],  # all
      b: [0,0,9,9]  # a corner
    }},
    url: "{URL}",
  }}
""",
    "json": json.dumps({"cameras": {"door": DOOR, "yard": {"url": URL}}}),
    "indented json": json.dumps({"cameras": {"door": DOOR, "yard": {"url": URL}}}, indent=4),
    "shared": f"""cameras:
  door: &door
    url: {URL}
    zones: &zones
      porch: &porch [0, 0, 0.5, 0.5]  # shared
      step: ${{PORCH}}
    ignore: &ignore [[0, 0, 9, 9]]
  merged:
    <<: *door
    fps: 2
  copy: *door
  aliased:
    url: {URL}
    zones: *zones  # the same
    ignore: *ignore
  partly:
    url: {URL}
    zones:
      <<: *zones
      own: *porch  # mine
""",
}
ADDED = (
    Region.parse("line", "no", "0.2,0,0.2,1"),
    Region.parse("zone", "ประตู หน้า", "0.1,0.1,0.9,0.2,0.5,0.9"),
    Region.parse("ignored area", "", "0.7,0.7,1,1"),
)


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("SECRET", "hidden-secret")
    monkeypatch.setenv("PORCH", "0.125,0.125,0.75,0.75")


def opened(text=USUAL, encoding="utf-8"):
    PATH.write_bytes(text.encode(encoding))
    applied = {}
    return RegionStore(read_config(PATH), applied.__setitem__), applied


def on_disk():
    return {one.name: Counter(one.regions) for one in read_config(PATH).cameras}


def every_change(cameras):
    for camera, regions in cameras.items():
        yield from (Change(camera, None, new) for new in ADDED)
        for old in regions:
            yield Change(camera, old, None)
            yield Change(camera, old, Region.parse(old.kind, old.name, "0.25,0.25,0.5,0.75"))
            if old.name:
                yield Change(camera, old, replace(old, name="1.10"))


def followed(text, step):
    """What a reader does who has only the step's words."""
    lines, (advice, pasted) = text.split("\n"), step
    numbers = [int(one) for one in re.findall(r"(?:lines?|to) (\d+)", advice)]
    if advice.startswith("Paste this on an empty new line below"):
        return "\n".join([*lines[: numbers[0]], pasted, *lines[numbers[0] :]])
    if advice.startswith(("Replace the whole of", "Delete line")):
        return "\n".join([*lines[: numbers[0] - 1], pasted, *lines[numbers[-1] :]])
    start = sum(len(line) + 1 for line in lines[: numbers[0] - 1])
    *_, camera = re.findall(r'"(.*?)"', advice)
    start = max(start, re.search(rf'{camera}"?:', text).end())
    if "just after the {" in advice:
        start = end = text.index("{", start) + 1
    elif alias := re.search(r"\*\w+", advice):
        start = text.index(alias[0], start)
        end = start + len(alias[0])
    else:
        key = re.search(r'replace "(\w+)"', advice)[1]
        start, end = re.compile(rf'"?{key}"?: .').search(text, start).span()
        while sum(map(text[start:end].count, "[{")) > sum(map(text[start:end].count, "]}")):
            end += 1
    return text[:start] + pasted + text[end:]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_change_saved_or_made_by_hand_changes_that_region_alone(layout):
    text = LAYOUTS[layout]
    opened(text)
    before = on_disk()
    for change in every_change(before):
        store, applied = opened(text)
        own = Counter(change.applied_to(tuple(before[change.camera])))
        steps = store.preview(change).steps
        store.save(change)
        saved = PATH.read_text()
        assert on_disk() == before | {change.camera: own}, saved
        assert {name: Counter(one) for name, one in applied.items()} == {change.camera: own}
        assert sorted(re.findall("# .*", saved)) == sorted(re.findall("# .*", text)), saved
        assert saved.count(URL) == text.count(URL)
        assert not re.search("secret|0.125", str(steps))
        assert "0.125" not in saved
        if "json" in layout:
            json.loads(saved)

        by_hand = text
        for step in steps:
            by_hand = followed(by_hand, step)
        PATH.write_text(by_hand)
        assert on_disk() == before | {change.camera: own}, steps


@pytest.mark.parametrize("layout", ["usual", "json", "indented json"])
def test_adding_and_then_deleting_leaves_every_byte(layout):
    store, _ = opened(LAYOUTS[layout])
    changes = [Change(camera, None, new) for camera in on_disk() for new in ADDED]
    for change in changes:
        store.save(change)
    for camera, _, new in changes:
        store.save(Change(camera, new, None))
    assert PATH.read_text() == LAYOUTS[layout]


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [
        ("", "utf-8", "\n"),
        ("\ufeff", "utf-8", "\r\n"),
        ("\ufeff", "utf-16-le", "\r\n"),
        ("\ufeff", "utf-16-be", "\r"),
        ("", "utf-32-le", "\n"),
    ],
)
def test_the_file_keeps_its_encoding_and_layout(mark, encoding, end):
    def stored(text):
        return mark + text.replace("\n", end).replace("  no:", "\xa0\xa0no:")

    store, _ = opened(stored(USUAL), encoding)
    gate = store.regions("door")[0]
    store.save(Change("door", gate, replace(gate, name="007 b")))
    store.save(Change("no", None, ADDED[0]))
    expected = USUAL.replace("gate:", '"007 b":') + '    lines:\n      "no": [0.2, 0, 0.2, 1]\n'
    assert PATH.read_bytes() == stored(expected).encode(encoding)


def test_the_offered_text_has_the_files_own_indentation():
    store, _ = opened(LAYOUTS["wide"])
    assert store.preview(Change("door", None, ADDED[2])).steps == [
        (
            "Paste this on an empty new line below line 5.",
            "        ignore:\n            - [0.7, 0.7, 1, 1]\n",
        )
    ]


def test_a_link_the_mode_and_the_owner_are_kept():
    real = Path("elsewhere/real.yaml")
    real.parent.mkdir()
    PATH.symlink_to(real)
    store, _ = opened()
    real.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    store.save(Change("no", None, ADDED[0]))
    after = real.stat()
    assert PATH.is_symlink()
    assert after.st_ino != before.st_ino
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100640, before.st_uid, before.st_gid)
    assert list(real.parent.iterdir()) == [real]


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("obstacle", [errno.EBUSY, errno.EROFS, errno.EACCES, "hard link"])
def test_a_file_that_cannot_be_replaced_is_written_in_place(monkeypatch, obstacle):
    store, _ = opened()
    if obstacle == "hard link":
        os.link(PATH, "other.yaml")
    else:
        monkeypatch.setattr(rewrite, "_replace", failing(obstacle))
    inode = PATH.stat().st_ino
    store.save(Change("door", store.regions("door")[1], None))
    assert PATH.read_text() == USUAL.replace("      porch: [64, 180, 256, 324]\n", "")
    assert PATH.stat().st_ino == inode
    assert not list(Path("watch-data").iterdir())


@pytest.mark.parametrize(
    ("obstacle", "message"),
    [
        ("read-only", "is read-only"),
        ("edited", "was edited after watch read it"),
        ("full", "No space left"),
    ],
)
def test_a_refused_save_changes_nothing_and_the_text_still_works(monkeypatch, obstacle, message):
    store, applied = opened()
    change, text = Change("no", None, ADDED[1]), "# new\n" * 3 * (obstacle == "edited") + USUAL
    PATH.write_text(text)
    PATH.chmod(0o444 if obstacle == "read-only" else 0o644)
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OutputError, match=message):
        store.save(change)
    assert (PATH.read_text(), applied, store.regions("no")) == (text, {}, ())
    assert [path.name for path in Path().glob("*.partial")] == []
    (step,) = store.preview(change).steps
    PATH.chmod(0o644)
    PATH.write_text(followed(text, step))
    assert on_disk()["no"] == Counter([ADDED[1]])


def test_a_page_that_is_out_of_date_overwrites_nothing():
    store, _ = opened()
    gate = store.regions("door")[0]
    store.save(Change("door", gate, replace(ADDED[0], name="gate")))
    text = PATH.read_text()
    with pytest.raises(OutputError, match="from another page"):
        store.save(Change("door", gate, None))
    with pytest.raises(YoloRocmError, match='already a zone "porch"'):
        store.save(Change("door", None, replace(ADDED[0], name="porch")))
    assert PATH.read_text() == text


def test_a_change_that_would_reach_another_setting_is_refused():
    text = f"cameras:\n  door:\n    url: {URL}\n    ignore: [&all [9, 9, 64, 64]]\n"
    text += "groups:\n  odd: *all\n"
    store, _ = opened(text)
    change = Change("door", store.regions("door")[0], ADDED[2])
    with pytest.raises(OutputError, match="would change something else"):
        store.save(change)
    assert PATH.read_text() == text
    assert [step.text for step in store.preview(change).steps] == ["- [0.7, 0.7, 1, 1]"]
