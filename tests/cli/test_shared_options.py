"""Every command that takes an option checks it the same way, before any slow work."""

import pytest

from tests.support.cli import error_of

COMMANDS = {
    "detect": ["photo.png"],
    "serve": ["--port", "0"],
    "compile": ["squares.onnx"],
    "verify": ["photo.png"],
    "benchmark": [],
    "eval": ["."],
}


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--batch", 0), ("--batch", -1), ("--batch", 100_000), ("--imgsz", 0), ("--std", 0)],
)
def test_a_bad_value_gets_one_message(default_to_the_small_model, photo, flag, value):
    errors = {error_of(name, *rest, flag, value, status=2) for name, rest in COMMANDS.items()}
    assert len(errors) == 1, errors
    assert str(value) in errors.pop()


@pytest.mark.parametrize(
    "arguments",
    [
        ("serve", "--deadline"),
        ("serve", "--max-body"),
        ("serve", "--client-timeout"),
        ("doctor", "--timeout"),
        ("benchmark", "--timeout"),
        ("detect", "photo.png", "--timeout"),
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("value", ["0", "nan"])
def test_a_limit_must_be_a_positive_number(arguments, value):
    assert arguments[-1] in error_of(*arguments, value, status=2)
