from pathlib import Path

import pytest

from tests.support.cli import error_of

NOTHING = "--device cpu has nothing to tune"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("squares.onnx --tune", NOTHING),
        ("--tune squares.onnx", NOTHING),
        ("squares.onnx --tune --quiet", NOTHING),
        ("squares.onnx --tune search", NOTHING),
        ("--tune quick squares.onnx", "The CPU engine needs no compile"),
        ("squares.onnx --tune=exhaustive", "The CPU engine needs no compile"),
        ("a.mxr --tune --device rocm", "is already compiled"),
        ("squares.onnx --tune --device rocm:all", "one device at a time"),
        ("squares.onnx --tune --device rocm --output a.bin", "does not end in .mxr"),
        ("squares.onnx --tune-for 60", "only for a bare --tune"),
        ("squares.onnx --tune --tune-for 0", "leaves nothing to do"),
    ],
)
def test_what_tune_means_and_refuses(model, arguments, message):
    Path("a.mxr").write_text("?")
    assert message in error_of("compile", *arguments.split(), status=2)
