"""The routes behind the page's editor of lines, zones and ignored areas."""

import asyncio
import hashlib
import shlex
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import numpy as np
from aiohttp import web

from yolo_rocm.errors import SettingError, YoloRocmError
from yolo_rocm.settings.regions import Kind, Region
from yolo_rocm.watch.region_store import changed_elsewhere
from yolo_rocm.watch.region_text import Change, numbers
from yolo_rocm.watch.schema import check_name
from yolo_rocm.watch.state import WatchState
from yolo_rocm.watch.status import CameraStatus
from yolo_rocm.web.replies import RefusedError, json_response
from yolo_rocm.web.request import TEXT_BYTES, Form, Request
from yolo_rocm.web.routing import Handler, Table

_FLAGS: dict[Kind, str] = {"line": "--line", "zone": "--zone", "ignored area": "--ignore"}

Reply = dict[str, Any]


def region_routes(state: WatchState) -> Table:
    async def listing(request: Request) -> web.Response:
        request.check_key()
        return json_response(await asyncio.to_thread(_listing, state, request.query("camera")))

    def posted(answer: Callable[[WatchState, Form], Reply]) -> Handler:
        async def handler(request: Request) -> web.Response:
            request.check_key()
            return json_response(await asyncio.to_thread(answer, state, await request.form()))

        return handler

    return {
        "/regions": {"GET": listing},
        "/regions/preview": {"POST": posted(_preview)},
        "/regions/save": {"POST": posted(_save)},
    }


def _listing(state: WatchState, name: str) -> Reply:
    camera, store = _camera(state, name), state.region_store
    regions = [
        {
            "id": _id(region),
            "kind": region.kind,
            "name": region.name,
            "points": camera.size and (region.in_pixels(camera.size) / camera.size[::-1]).tolist(),
        }
        for region in camera.regions
    ]
    written = store.written(camera.name)
    return {
        "regions": regions,
        "taken": sorted({one.name for one in (*camera.regions, *written) if one.name}),
        "flags": _flags(written),
        "problem": store.problem(),
    }


def _preview(state: WatchState, form: Form) -> Reply:
    """Checks a change, and gives it as steps by hand and as the flags of `detect`."""
    change, store = _change(state, form), state.region_store
    try:
        steps, regions, note = store.preview(change)
    except SettingError as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, error.message, error.hint) from None
    return {
        "note": note,
        "steps": [step._asdict() for step in steps],
        "flags": _flags(regions),
        "problem": store.problem(),
    }


def _save(state: WatchState, form: Form) -> Reply:
    change = _change(state, form)
    try:
        state.region_store.save(change)
    except YoloRocmError as error:
        raise RefusedError(HTTPStatus.CONFLICT, error.message, error.hint) from None
    return _listing(state, change.camera)


def _change(state: WatchState, form: Form) -> Change:
    """`id` names the region to change. It is deleted if `delete` is set."""
    camera, store = _camera(state, form.text("camera")).name, state.region_store
    old = next((one for one in store.regions(camera) if _id(one) == form.text("id")), None)
    if old is None and (form.text("id") or form.text("delete")):
        raise RefusedError(HTTPStatus.CONFLICT, changed_elsewhere().message)
    try:
        change = Change(camera, old, None if form.text("delete") else _region(form, old))
        store.check(change)
    except SettingError as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, error.message, error.hint) from None
    return change


def _region(form: Form, old: Region | None) -> Region:
    """With no `points`, it stays where `old` is."""
    kind = old.kind if old else next((one for one in _FLAGS if one == form.text("kind")), None)
    if kind is None:
        raise SettingError("There is no such kind of region.", f"Use one of: {', '.join(_FLAGS)}.")
    name = "" if kind == "ignored area" else check_name(form.text("name"))
    if old and not form.text("points"):
        return replace(old, name=name)
    if len(form.fields.get("points", b"")) > TEXT_BYTES:
        raise SettingError("It has too many points.", "Draw it with fewer.")
    try:
        points = Region.parse(kind, name, form.text("points")).points
        return Region.parse(kind, name, np.round(points, 6))  # As the file will hold them.
    except SettingError as error:  # Its hint is about typed numbers.
        raise SettingError(error.message) from None


def _camera(state: WatchState, name: str) -> CameraStatus:
    if camera := next((one for one in state.cameras() if one.name == name), None):
        return camera
    raise RefusedError(HTTPStatus.NOT_FOUND, f'No camera is called "{name[:100]}".')


def _id(region: Region) -> str:
    """It changes with the region, so a page that is out of date cannot overwrite one."""
    identity = ascii((region.kind, region.name, region.points))
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _flags(regions: tuple[Region, ...]) -> str:
    words: list[str] = []
    for one in regions:
        words += _FLAGS[one.kind], f"{one.name}=" * one.is_counted + ",".join(numbers(one))
    return shlex.join(words)
