import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from tests.support.option_reference import contexts, option_reference
from yolo_rocm.cli.commands import main


def offered(line):
    """Words, or the kind of name that the shell is to list by itself."""
    *words, start = line.split(" ")
    items = ShellComplete(main, {}, "yolo-rocm", "").get_completions(words, start)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("d", ["detect", "doctor"]),
        ("models i", ["inspect"]),
        ("detect ph", ["<file>"]),
        ("detect a.jpg --track ", ["<file>"]),
        ("detect --sco", ["--score-threshold"]),
        ("detect --format c", ["csv", "coco"]),
        ("detect --device r", ["rocm", "rocm:all", "ref"]),
        ("detect --results ", ["<file>"]),
        ("detect --sort ", ["<dir>"]),
        ("detect --model ", ["<file>"]),
        ("detect --model yolox_t", ["yolox_t.onnx", "yolox_tiny"]),
        ("detect --conf 1 --line x --interval x --blur-a", ["--blur-area"]),
        ("compile --tune q", ["quick"]),
        ("models pull yun", ["yunet"]),
    ],
)
def test_what_is_offered(line, expected):
    Path("yolox_t.onnx").touch()
    assert offered(line) == expected


def test_fish_gets_descriptions_with_no_comma_to_cut_them_at():
    line = {
        "_YOLO_ROCM_COMPLETE": "fish_complete",
        "COMP_WORDS": "yolo-rocm de",
        "COMP_CWORD": "de",
    }
    answer = CliRunner().invoke(main, env=line).stdout
    assert answer.startswith("plain,detect\tFind count or hide")
    assert answer.count(",") == 1


def test_every_argument_completes():
    for context in contexts():
        for argument in context.command.params:
            if isinstance(argument, click.Argument):
                assert argument.shell_complete(context, ""), context.command_path


def test_the_documented_line_works_in_bash_and_loads_no_engine():
    line = re.search(r"`(eval [^`]*bash_source[^`]*)`", option_reference())[1]
    script = f"""{line}
        function=$(complete -p yolo-rocm | grep -o '_yolo\\w*')
        COMP_WORDS=(yolo-rocm detect --form) COMP_CWORD=2
        PYTHONPROFILEIMPORTTIME=1 $function yolo-rocm
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout == "--format\n", done.stderr
    imported = set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))
    assert imported & {"click", "cv2", "onnxruntime", "yolo_rocm.detector"} == {"click"}
