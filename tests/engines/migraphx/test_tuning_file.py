import json
from dataclasses import replace

import pytest

from yolo_rocm.engines.migraphx.tuning_file import TuningFile
from yolo_rocm.settings.tuning import Tuning
from yolo_rocm.system import cache

FILE = TuningFile({"model": "a", "gpu": ["Radeon", "gfx1100"]}, {"libraries": [("libmigraphx", 1)]})
HALF, FULL = Tuning("fp16", sessions=3), Tuning("fp32", "channels_last", "off", 16, 3, False)
FORMAT_1 = """{"format": 1, "conditions": {"libraries": [["libmigraphx", 1]]}, "precision": "fp32",
"winners": [{"precision": "fp32", "layout": "channels_last", "mlir": "off", "batch": 16,
"sessions": 3, "hip_graph": false}]}"""


def write(text):
    FILE.path.parent.mkdir(parents=True)
    FILE.path.write_text(text)


def test_each_precision_keeps_its_own_winner():
    FILE.store([Tuning("fp16"), HALF, FULL], chose_precision=True)
    FILE.store([Tuning("int8", batch=4)], chose_precision=False)
    winners = [FILE.winner(asked, "fp16") for asked in (None, "fp16", "int8", "bf16")]
    assert winners == [FULL, HALF, Tuning("int8", batch=4), None]


def test_a_precision_that_was_asked_for_never_becomes_the_default():
    FILE.store([Tuning("int8", batch=4)], chose_precision=False)
    assert FILE.winner(None, "fp16") is None


def test_format_1_opens_and_outlives_the_programs():
    write(FORMAT_1)
    cache.clear(everything=True)
    assert FILE.winner(None, "fp16") == FULL


def test_other_libraries_make_it_stale_until_the_next_search(caplog):
    FILE.store([FULL], chose_precision=True)
    upgraded = replace(FILE, conditions={"libraries": [("libmigraphx", 2)]})
    assert upgraded.winner(None, "fp16") is None
    assert "was measured with other ROCm libraries" in caplog.text
    upgraded.store([HALF], chose_precision=True)
    assert [upgraded.winner(asked, "fp16") for asked in (None, "fp32")] == [HALF, None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade yolo-rocm"),
        ({"precision": "int8"}, "is damaged"),
        ({"winners": None}, "is damaged"),
        ({"winners": [{"precision": "fp32", "batch": 4.0}]}, "is damaged"),
        ({"winners": [{"precision": "fp32", "sessions": 1000}]}, "is damaged"),
        ({"winners": [{"precision": "fp32", "layout": "sideways"}]}, "no layout"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(change, message, caplog):
    write(json.dumps(json.loads(FORMAT_1) | change))
    assert FILE.winner(None, "fp16") is None
    assert all(text in caplog.text for text in ("Running untuned", str(FILE.path), message))
