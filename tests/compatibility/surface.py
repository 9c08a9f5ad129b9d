"""The public names and commands as plain data. Run as a module, it prints surface.json.

Only what docs/library.md and --help show is public.
"""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import click

import yolo_rocm
from yolo_rocm.cli.commands import main

_PROTOCOLS = {"__call__", "__len__", "__getitem__", "__iter__", "__contains__"}
_PROTOCOLS |= {"__init__", "__enter__", "__exit__"}
_MADE_BY_USERS = ("Analytics", "BatchDetector", "Detector", "Tracker")


def _parameters(function, first=1):
    """No caller sees the name of *args or **kwargs."""
    return [
        ["*", p.kind.name, "optional"]
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        else [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
        for p in list(inspect.signature(function).parameters.values())[first:]
        if not p.name.startswith("_")
    ]


def members(cls):
    """A method gives its parameters. Fields and properties read alike, so both give None."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    found = {field.name: None for field in fields}
    for name, value in inspect.getmembers(cls):
        if inspect.isfunction(value):
            found[name] = _parameters(value)
        elif not hasattr(Exception, name) and name not in _PROTOCOLS:
            found[name] = None
    return {k: v for k, v in found.items() if not k.startswith("_") or k in _PROTOCOLS}


def library():
    exported = {name: getattr(yolo_rocm, name) for name in yolo_rocm.__all__}
    classes = {name: value for name, value in exported.items() if inspect.isclass(value)}
    found = {f"{n}.{k}": v for n, cls in classes.items() for k, v in members(cls).items()}
    return found | {"draw": _parameters(yolo_rocm.draw, 0)}


def is_documented(name):
    owner, _, member = name.rpartition(".")
    if member in _PROTOCOLS:
        return member != "__init__" or owner in _MADE_BY_USERS
    page = (Path(yolo_rocm.__file__).parents[1] / "docs/library.md").read_text()
    return bool(re.search(rf"[`.]{member}[`(]", page))


def _facts(parameter):
    info = parameter.to_info_dict()
    kind = info["type"]
    facts = {key: info.get(key) for key in ("required", "nargs", "multiple", "envvar", "is_flag")}
    facts |= {key: kind.get(key) for key in ("choices", "min", "max")}
    facts["default"] = info["default"]
    facts["any_case"] = kind.get("case_sensitive") is False
    if isinstance(parameter, click.Option):
        facts["flags"] = parameter.opts + parameter.secondary_opts
        facts["bare_value"] = info["flag_value"]
    return {key: value for key, value in facts.items() if value is not None and value is not False}


def commands(command=main, path="yolo-rocm", parent=None):
    """Options go by their first flag and arguments by position, as Python names are private."""
    context = click.Context(command, parent, **command.context_settings)
    found, position = {path: {}}, 0
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            position += 1
            found[f"{path} <{position}>"] = _facts(parameter)
        else:
            facts = _facts(parameter)
            facts["flags"].sort(key=lambda flag: (-len(flag), flag))
            found[f"{path} {facts['flags'][0]}"] = facts
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            found |= commands(command.get_command(context, name), f"{path} {name}", context)
    return json.loads(json.dumps(found, default=str))


if __name__ == "__main__":
    entries = ({k: v for k, v in library().items() if is_documented(k)} | commands()).items()
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries) + "\n}")
