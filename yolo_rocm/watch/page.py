"""The status page of `watch`, and the routes behind it."""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from yolo_rocm.errors import OutputError, YoloRocmError
from yolo_rocm.outputs.records import iso_time
from yolo_rocm.settings.regions import Region
from yolo_rocm.settings.server import ServerSettings
from yolo_rocm.types import Size
from yolo_rocm.watch.folder import reading_state, save_state
from yolo_rocm.watch.history_routes import history_routes
from yolo_rocm.watch.jpegs import LONGEST_SIDE, reduced
from yolo_rocm.watch.region_routes import region_routes
from yolo_rocm.watch.state import WatchState
from yolo_rocm.watch.status import CameraStatus
from yolo_rocm.web.replies import RefusedError, json_response, response
from yolo_rocm.web.request import Request
from yolo_rocm.web.routing import RouteTable, Table, metrics_handler, page_routes
from yolo_rocm.web.server import HttpServer

log = logging.getLogger(__name__)

_PICTURES_AT_ONCE = 2
"""However many pages are open, the other cores are left to detection."""
_LEAST_SIDE = 16


def start_page(state: WatchState, settings: ServerSettings, folder: Path) -> HttpServer:
    """With no key configured, it uses the folder's own, and prints a link that holds it."""
    key = _stored_key(folder / "key.json") if settings.api_key is None else settings.api_key
    try:
        server = HttpServer(Routes(state), replace(settings, api_key=key))
    except YoloRocmError as error:
        hint = 'Under "page", give a free "port", and a "host" that is this machine.'
        raise YoloRocmError(error.message, hint) from error
    if settings.api_key is None:
        # A browser does not send what follows "#", so no proxy logs the key.
        log.info("Open the page at %s/#key=%s", server.local_url, quote(key))
    return server


def _stored_key(path: Path) -> str:
    if path.exists():
        with reading_state(path, "A new key is then made.") as fields:
            if not (isinstance(key := fields["api_key"], str) and key):
                raise ValueError("it holds no key")
            return key
    key = secrets.token_hex(24)
    try:
        save_state(path, {"api_key": key})
    except OutputError as error:
        log.warning("The page's key will last for this run only. %s", error.message)
    return key


class Routes(RouteTable):
    """The state may wait for a lock or encode a picture, so it is only asked on other threads."""

    def __init__(self, state: WatchState) -> None:
        self._state = state
        self._picture_slots = asyncio.Semaphore(_PICTURES_AT_ONCE)
        # Snapshots queue apart, so that a page of thumbnails delays no live picture.
        self._snapshot_slot = asyncio.Lock()
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Metrics(state))
        table: Table = {
            **page_routes("yolo-rocm watch", __package__),
            "/healthz": {"GET": self._health},
            "/metrics": {"GET": metrics_handler(registry)},
            "/v1/status": {"GET": self._status},
            "/v1/picture": {"GET": self._picture},
            "/v1/snapshot": {"GET": self._snapshot},
            **history_routes(state.history),
            **region_routes(state),
        }
        super().__init__(table, "Open / in a browser, or get /v1/status.")

    async def _health(self, request: Request) -> web.Response:
        cameras = await asyncio.to_thread(self._state.cameras)
        problems = {camera.name: camera.problem for camera in cameras}
        is_ready = None in problems.values()
        content: dict[str, object] = {"ready": is_ready}
        if request.check_key(required=False):
            outputs = await asyncio.to_thread(self._state.outputs)
            content |= {"cameras": _listed(problems), "outputs": _listed(outputs)}
        return json_response(content, HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE)

    async def _status(self, request: Request) -> web.Response:
        request.check_key()
        with_events = request.choice("events", ("0", "1")) != "0"
        return json_response(await asyncio.to_thread(self._status_record, with_events))

    def _status_record(self, with_events: bool) -> dict[str, object]:
        return {
            "cameras": [_camera_record(camera) for camera in self._state.cameras()],
            "outputs": _listed(self._state.outputs()),
            **({"events": self._state.recent_events()} if with_events else {}),
        }

    async def _picture(self, request: Request) -> web.Response:
        request.check_key()
        name, side = (await self._camera(request.query("camera"))).name, _side(request)
        async with self._picture_slots:
            jpeg = await asyncio.to_thread(self._state.picture, name, side or LONGEST_SIDE)
        if jpeg:
            return response(jpeg, "image/jpeg")
        problem = (await self._camera(name)).problem or "It has no picture yet."
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, problem)

    async def _snapshot(self, request: Request) -> web.Response:
        request.check_key()
        side, is_cropped = _side(request), request.choice("crop", ("0", "1")) == "1"
        async with self._snapshot_slot:
            jpeg = await asyncio.to_thread(self._state.snapshot, request.query("name"))
            if jpeg and (side or is_cropped):
                jpeg = await asyncio.to_thread(reduced, jpeg, side or LONGEST_SIDE, is_cropped)
        if jpeg:
            return response(jpeg, "image/jpeg")
        hint = 'Give an event\'s "snapshot". Old ones are deleted.'
        raise RefusedError(HTTPStatus.NOT_FOUND, "There is no such snapshot.", hint)

    async def _camera(self, name: str) -> CameraStatus:
        cameras = {camera.name: camera for camera in await asyncio.to_thread(self._state.cameras)}
        if name not in cameras:
            hint = f"Use one of: {', '.join(cameras)}."
            raise RefusedError(HTTPStatus.NOT_FOUND, f'No camera is called "{name[:100]}".', hint)
        return cameras[name]


class _Metrics(Collector):
    def __init__(self, state: WatchState) -> None:
        self._state = state

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"yolo_rocm_{name}", meaning, labels=labels)

        up = gauge("camera_up", "1 while objects are detected on it", "camera")
        rate = gauge("camera_frames_per_second", "Frames looked at", "camera")
        present = gauge("occupancy", "Objects there now", "camera", "zone", "label")
        today = gauge("count_today", "Since midnight", "camera", "region", "label", "way")
        output_up = gauge("output_up", "1 while it has no problem", "output")
        for camera in self._state.cameras():
            up.add_metric([camera.name], camera.problem is None)
            rate.add_metric([camera.name], camera.frames_per_second)
            for zone, counts in camera.occupancy.items():
                for label, count in counts.items():
                    present.add_metric([camera.name, zone, label], count)
            for key, count in camera.totals.items():
                today.add_metric([camera.name, *key], count)
        for name, problem in self._state.outputs().items():
            output_up.add_metric([name], problem is None)
        yield from (up, rate, present, today, output_up)


def _side(request: Request) -> int | None:
    side = request.whole_number("side", _LEAST_SIDE, 999_999)
    return side and min(side, LONGEST_SIDE)


def _listed(problems: dict[str, str | None]) -> list[dict[str, str | None]]:
    return [{"name": name, "problem": problem} for name, problem in problems.items()]


def _camera_record(camera: CameraStatus) -> dict[str, Any]:
    height, width = camera.size or (None, None)
    since = camera.problem_since if camera.problem else None
    occupancy = [
        {"zone": zone, "label": label, "count": count}
        for zone, counts in camera.occupancy.items()
        for label, count in counts.items()
    ]
    return {
        "name": camera.name,
        "problem": camera.problem,
        "problem_since": iso_time(since) if since else None,
        "width": width,
        "height": height,
        "frames_per_second": round(camera.frames_per_second, 2),
        "labels": camera.labels,
        "regions": [_region_record(region, camera.size) for region in camera.regions],
        "occupancy": None if camera.problem else occupancy,
        "totals": [
            {"region": region, "label": label, "way": way, "count": count}
            for (region, label, way), count in camera.totals.items()
        ],
    }


def _region_record(region: Region, size: Size | None) -> dict[str, object]:
    return {
        "kind": region.kind,
        "name": region.name,
        "points": np.round(region.in_pixels(size), 2).tolist() if size else None,
        "is_outside": region.is_outside(size) if size else None,
    }
