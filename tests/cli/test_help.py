"""-h is one screen, --help is whole, and their examples work."""

import shlex

import click
import pytest

from tests.support.cli import run
from tests.support.example_files import write_example_files
from tests.support.option_reference import contexts, option_reference
from yolo_rocm.cli.commands import main
from yolo_rocm.cli.help import first_sentence

COMMANDS = {context.command_path: context for context in contexts()}
EXAMPLES = sorted({words for one in COMMANDS.values() for words in one.command.examples.values()})
NEED_MORE = ("compile", "models pull", "serve", "import-labels", "watch watch.yaml --events")
"""A GPU, the network, a fixed port, or another run's files."""
SLOW = ("doctor", "doctor --json", "watch watch.yaml", "benchmark", "benchmark photos/ --compare")


def help_of(path, flag):
    return run(*path.split()[1:], flag).stdout


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("path", COMMANDS)
def test_the_short_help_is_one_screen_with_examples(path):
    lines = help_of(path, "-h").splitlines()
    assert len(lines) < 24  # The prompt takes one.
    assert max(map(len, lines)) <= 80
    assert lines[lines.index("Examples:") + 1].startswith("  yolo-rocm ")
    assert lines[-1].endswith(" --help")
    assert [line for line in lines[1:] if line.endswith("...")] == []


@pytest.mark.parametrize("path", COMMANDS)
def test_the_whole_help_has_every_option_and_example_in_full(path):
    context, text = COMMANDS[path], help_of(path, "--help")
    for option in context.command.get_params(context):
        if isinstance(option, click.Option):
            assert f" {max(option.opts, key=len)} " in flat(text)
            assert flat(option.help) in flat(text)
            assert first_sentence(option.help).endswith(".")
            assert not option.envvar or option.envvar in text
    for words in context.command.examples.values():
        assert f"  yolo-rocm {words}\n" in text


def test_common_things_come_first():
    text = help_of("yolo-rocm detect", "--help")
    marks = "Examples:", "\n  --model", "\n  --output", "\n  --blur ", "\n  --ray", "\n  --mean"
    assert sorted(marks, key=text.index) == list(marks)


def test_a_commands_own_default_is_shown():
    assert "before decoding it. Default: 50000000." in flat(help_of("yolo-rocm serve", "--help"))
    assert "Default: 0.25" not in flat(help_of("yolo-rocm eval", "--help"))


def test_with_no_arguments_it_lists_the_commands():
    assert run(status=2).stderr == run("-h").stdout


def test_the_page_of_options_is_short_and_names_every_flag():
    page = option_reference()
    assert len(page.split()) <= 1700
    options = [one for context in COMMANDS.values() for one in context.command.params]
    flags = {one.opts[0] for one in options if isinstance(one, click.Option)}
    assert [flag for flag in flags if f"`{flag}`" not in page] == []


@pytest.fixture
def example_files(shared_cache):
    write_example_files()


@pytest.mark.parametrize("words", EXAMPLES)
def test_an_example(words, example_files, monkeypatch):
    """One that cannot run here must at least parse."""
    arguments = shlex.split(words)
    if words.startswith(NEED_MORE) or words in SLOW:
        command = main
        while isinstance(command, click.Group):
            command = command.get_command(COMMANDS["yolo-rocm"], arguments.pop(0))
        assert command.make_context(command.name, arguments).args == []
        return
    if words == "models clean":
        monkeypatch.setenv("YOLO_ROCM_CACHE", "own-cache")
    assert "Error" not in run(*arguments).stderr
