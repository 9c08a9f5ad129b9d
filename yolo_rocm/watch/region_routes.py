"""The routes behind the page's editor of lines, zones and ignored areas."""

import math
from http import HTTPStatus

import yaml
from aiohttp import web

from yolo_rocm.errors import SettingError
from yolo_rocm.settings.regions import Region
from yolo_rocm.watch.config import REGION_KEYS
from yolo_rocm.watch.schema import check_name
from yolo_rocm.watch.status import WatchState
from yolo_rocm.web.replies import RefusedError, json_response
from yolo_rocm.web.request import Request
from yolo_rocm.web.routing import Table


def region_routes(state: WatchState) -> Table:
    return {"/region": {"GET": _region_yaml}}


async def _region_yaml(request: Request) -> web.Response:
    """The config's text for a shape drawn on the page, once the config's own rules accept it."""
    request.check_key()
    key, name, given = request.query("key"), request.query("name"), request.query("points")
    if key not in REGION_KEYS:
        hint = f"Use one of: {', '.join(REGION_KEYS)}."
        raise RefusedError(HTTPStatus.BAD_REQUEST, "There is no such kind of region.", hint)
    try:
        name = "" if key == "ignore" else check_name(name)
    except SettingError as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, error.message, error.hint) from None
    try:
        region = Region.parse(REGION_KEYS[key], name, given)
    except SettingError as error:  # Its hint is about typed numbers.
        raise RefusedError(HTTPStatus.BAD_REQUEST, error.message) from None
    numbers = [int(one) if one.is_integer() else one for point in region.points for one in point]
    entry = yaml.safe_dump(
        {name: numbers} if region.is_counted else [numbers],
        default_flow_style=None,
        width=math.inf,
        allow_unicode=True,
    )
    return json_response({"yaml": f"{key}:\n" + "".join(f"  {x}\n" for x in entry.splitlines())})
