from pathlib import Path

import pytest

from yolo_rocm.errors import ModelError
from yolo_rocm.models import coco
from yolo_rocm.models.label_files import MAX_MEGABYTES, read_labels

NAMES = ("café", "traffic light", "no")
FORMS = {
    "plain.txt": "café\ntraffic light\nno",
    "untidy.txt": "# my classes\n\n café \n\ntraffic\u00a0light\t\nno\n\n\n",
    "decomposed.txt": "cafe\u0301\ntraffic light\nno\n",
    "numbered.txt": "0  café\n1  traffic light\n2  no\n",
    "shuffled.txt": "2: no\n0: café\n1: traffic light\n",
    "from-one.txt": "1\tcafé\n2\ttraffic light\n3\tno\n",
    "sheet.csv": 'id,name\n0,café\n1,"traffic light"\n2,no\n',
    "columns.csv": "Name;ID;Colour\nno;2;red\ncafé;0;red\ntraffic light;1;red\n",
    "open-images.csv": "LabelName,DisplayName\n/m/1,café\n/m/2,traffic light\n/m/3,no\n",
    "excel.csv": "sep=;\nid;name\n0;café\n1;traffic light\n2;no\n",
    "excel.txt": '"sep=|"\ncafé|0\ntraffic light|1\nno|2\n',
    "title.csv": "Yard, gate, road;\nBy;Ann\nid;name\n0;café\n1;traffic light\n2;no\n",
    "title-only.csv": "Yard classes\n0,café\n1,traffic light\n2,no\n",
    "title-and-gap.csv": "Yard classes\n\nname\ncafé\ntraffic light\nno\n",
    "other-heading.tsv": "id\tthing\n2\tno\n0\tcafé\n1\ttraffic light\n",
    "counts.csv": "name,count\ncafé,120\ntraffic light,0\nno,7\n",
    "second-choice.csv": "name,label\n,café\n,traffic light\n,no\n",
    "pasted.txt": "{0: 'café',\n 1: 'traffic light',\n 2: 'no'}",
    "list.yaml": "nc: 3\nnames: [café, traffic light, no]\n",
    "map.yml": "path: x\nnames:\n  0: café\n  1: traffic light  # common\n  2: no\n",
    "list.json": '["café", "traffic light", "no"]',
    "map.json": '{"1": "traffic light", "0": "café", "2": "no"}',
    "inverse.json": '{"no": 2, "café": 0, "traffic light": 1}',
    "config.json": '{"id2label": {"0": "café", "1": "traffic light", "2": "no"}}',
    "coco.json": '{"categories": [{"id": 9, "name": "no"}, {"id": 1, "name": "café"},\n'
    '{"id": 4, "name": "traffic light"}]}',
}


def read(content, name="labels.txt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(Path(name))


@pytest.mark.parametrize("name", FORMS)
def test_every_form_in_every_encoding_and_line_ending(name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for ending in ("\n", "\r\n", "\r"):
            assert read(FORMS[name].replace("\n", ending).encode(encoding), name) == NAMES


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_one_short_name_in_utf_16_without_a_mark(encoding):
    assert read("cat".encode(encoding)) == ("cat",)


@pytest.mark.parametrize(
    ("name", "encoding"), [("человек", "cp1251"), ("café", "cp1252"), ("自転車", "shift_jis")]
)
def test_another_encoding_is_refused_and_not_guessed(name, encoding):
    with pytest.raises(ModelError, match="line 2 is not UTF-8 text, so save it as UTF-8"):
        read(f"cat\r\n{name}".encode(encoding))


@pytest.mark.parametrize("end", ["", "\r\n\x1a"])
@pytest.mark.parametrize(
    "names", [("å", "ä", "ö"), ("œuf", "bœuf"), ("€5", "€10"), ("BMW", "café"), ("x1", "bß")]
)
def test_a_short_file_is_not_misread(names, end):
    assert read(("\r\n".join(names) + end).encode()) == names


@pytest.mark.parametrize(
    "names",
    [("0", "1", "2"), ("1 euro", "2 euro"), ("30 km/h", "50 km/h"), ("#", "+"), ("a, b", "c")],
)
def test_names_that_look_like_syntax_are_kept(names):
    assert read("\n".join(names)) == names


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "", "it is empty"),
        ("a.txt", b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01", "not UTF-8 text"),
        ("a.txt", "0 a\n2 c\n", "index 1 is missing"),
        ("a.txt", "0 a\n0 b\n1 c\n", "index 0 appears twice"),
        ("a.txt", "0 a\n1 b\nc\n", '"c" is not'),
        ("a.csv", "/m/1,cat\n/m/2,dog\n", 'heading "name"'),
        ("a.csv", "id,name\n0,\n1,\n", '"name" column is empty'),
        ("a.csv", "id,name\n0\n1\n", '"name" column is empty'),
        ("a.csv", "id,name\n0,a\n1,\n", "class 1 has no name"),
        ("a.csv", "id\n0\n1\n", '"id" column but no names'),
        ("a.csv", "id,name\n1,a\n3,c\n", "index 2 is missing"),
        ("a.csv", "sep=;\n", "no names"),
        ("a.json", '["a", "b', "Unterminated string"),
        ("a.json", '["a", null]', "class 1 has no name"),
        ("a.json", "[" * 100_000, "recursion"),
        ("a.yaml", "names: [a, b", "bad YAML"),
        ("a.yaml", "train: images", 'no "names" list'),
        ("a.txt", "a\n" * MAX_MEGABYTES * 1_000_000, "larger than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_cause(name, content, cause):
    with pytest.raises(ModelError, match=f"{name}.*{cause}"):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        ("darknet-coco.names", 80, "toothbrush"),
        ("darknet-voc.names", 20, "tvmonitor"),
        ("frigate-coco-80.txt", 80, "toothbrush"),
        ("frigate-labelmap.txt", 91, "hair brush"),
        ("harakas-coco-labels-frigate.txt", 80, "other"),
        ("harakas-labels-oiv7.txt", 601, "Zucchini"),
        ("ultralytics-coco128.yaml", 80, "toothbrush"),
    ],
)
def test_files_that_other_tools_ship(data, name, count, last):
    names = read_labels(data / "labels" / name)
    assert (len(names), names[-1]) == (count, last)


@pytest.mark.parametrize("name", ["darknet-coco.names", "harakas-coco-labels.txt"])
def test_coco_is_recognised_in_any_spelling(data, name):
    assert coco.are_coco_names(read_labels(data / "labels" / name))


@pytest.mark.parametrize(
    "text", ["cap\nlabel\njar", "0,cap\n1,label\n2,jar", "cap\n\nlabel\n\njar"]
)
def test_a_class_that_is_spelled_like_a_heading_is_kept(text):
    assert read(text, "a.csv") == ("cap", "label", "jar")
