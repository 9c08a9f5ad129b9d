"""The routes that search the log. docs/api.md describes their parameters."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from http import HTTPStatus
from typing import get_args
from zoneinfo import ZoneInfo

from aiohttp import web

from yolo_rocm.errors import OutputError, SettingError
from yolo_rocm.outputs.text import BYTE_ORDER_MARK, csv_text, safe_cell
from yolo_rocm.vision.analytics import EventType
from yolo_rocm.watch.history import History, Page, Position, Search
from yolo_rocm.watch.status import Record
from yolo_rocm.web.replies import RefusedError, json_response, response
from yolo_rocm.web.request import Request
from yolo_rocm.web.routing import Handler, Table

PAGE_SIZE, MAX_PAGE_SIZE = 100, 1000
_COLUMNS = ("camera", "region", "label", "start", "end", "watched_seconds", "in", "out")


def history_routes(history: History) -> Table:
    # Events wait to be logged during a search, so many clients must not search at once.
    turn = asyncio.Lock()

    def route(answer: Callable[[History, Request], web.Response]) -> dict[str, Handler]:
        async def handler(request: Request) -> web.Response:
            request.check_key()
            try:
                async with turn:
                    return await asyncio.to_thread(answer, history, request)
            except SettingError as error:
                raise RefusedError(HTTPStatus.BAD_REQUEST, error.message, error.hint) from None
            except OutputError as error:
                status = HTTPStatus.SERVICE_UNAVAILABLE
                raise RefusedError(status, error.message, error.hint) from None

        return {"GET": handler}

    return {
        "/v1/events": route(_events),
        "/v1/objects": route(_objects),
        "/v1/counts": route(_counts),
        "/v1/filters": route(lambda history, _: json_response(history.filters())),
    }


def _events(history: History, request: Request) -> web.Response:
    kind = request.choice("type", get_args(EventType))
    search = _search(request, kind, request.whole_number("object"))
    return _page_response("events", history.events(search, *_paging(request)))


def _objects(history: History, request: Request) -> web.Response:
    search = _search(request, object=request.whole_number("id"))
    oldest_first = request.choice("order", ("newest", "oldest")) == "oldest"
    return _page_response("objects", history.objects(search, *_paging(request), oldest_first))


def _counts(history: History, request: Request) -> web.Response:
    by_day = request.choice("interval", ("hour", "day")) == "day"
    is_csv = request.choice("format", ("json", "csv")) == "csv"
    counts = history.counts(_search(request), by_day, _zone(request))
    if not is_csv:
        return json_response(counts)
    text = BYTE_ORDER_MARK + csv_text([_COLUMNS, *_rows(counts)])
    download = {"Content-Disposition": 'attachment; filename="counts.csv"'}
    return response(text.encode(), "text/csv; charset=utf-8", HTTPStatus.OK, **download)


def _rows(counts: Record) -> Iterator[list[object]]:
    """What appears or enters counts as in. The cells are empty where nothing was watched."""
    for region in counts["regions"]:
        labels: dict[str, dict[bool, list[int | None]]] = defaultdict(dict)
        for series in region["series"]:
            labels[series["label"]][series["way"] in ("out", "exit")] = series["counts"]
        intervals = list(zip(counts["starts"], counts["ends"], region["watched"], strict=True))
        some = region["series"][0]["counts"] if labels else [n or None for n in region["watched"]]
        zeros = [None if count is None else 0 for count in some]
        for label, ways in (labels or {"": {}}).items():
            names = [*map(safe_cell, (region["camera"], region["name"], label))]
            outs = ways.get(True, zeros) if region["name"] else [None] * len(zeros)
            for interval, *numbers in zip(intervals, ways.get(False, zeros), outs, strict=True):
                yield [*names, *interval, *numbers]


def _page_response(name: str, page: Page) -> web.Response:
    return json_response({name: page.items, "next": page.next and "{}.{}".format(*page.next)})


def _search(request: Request, type: str = "", object: int | None = None) -> Search:
    since, until = _time(request, "since"), _time(request, "until")
    if since and until and since > until:
        raise SettingError('"since" is after "until".', "Swap them.")
    camera, label, region = map(request.query, ("camera", "label", "region"))
    return Search(camera, label, region, type, since, until, object)


def _paging(request: Request) -> tuple[int, Position | None]:
    limit = request.whole_number("limit", most=MAX_PAGE_SIZE) or PAGE_SIZE
    if not (text := request.query("page")):
        return limit, None
    if not (match := re.fullmatch(r"(-?[0-9]{1,18})\.([0-9]{1,18})", text)):
        raise request.refusal("page", 'Give the "next" of the page before.')
    return limit, (int(match[1]), int(match[2]))


def _time(request: Request, name: str) -> datetime | None:
    if not (text := request.query(name).strip()):
        return None
    zone = _zone(request)
    with suppress(ValueError, OverflowError, OSError):
        if re.fullmatch(r"[0-9.]+", text) and len(text) != len("20250601"):
            moment = datetime.fromtimestamp(float(text), UTC)
        else:  # A "+" that is not escaped arrives as a space.
            moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (?=\d\d(:?\d\d)?$)", r"\1+", text))
        moment = moment.replace(tzinfo=moment.tzinfo or zone)
        if 1900 <= moment.year < 9000:
            return moment.astimezone(UTC)
    hint = "Give a time such as 2025-06-01T14:00:00+02:00, a date, or seconds since 1970."
    raise request.refusal(name, hint)


def _zone(request: Request) -> tzinfo | None:
    try:
        return ZoneInfo(name) if (name := request.query("timezone")) else None
    except (ValueError, LookupError, OSError):
        raise request.refusal("timezone", "Give a name such as Europe/Paris.") from None
