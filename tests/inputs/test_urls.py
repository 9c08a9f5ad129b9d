import base64
import hashlib
import logging
import os
import subprocess
import sys
import threading
from urllib.request import parse_http_list, parse_keqv_list

import pytest

from tests.support.servers import serving
from yolo_rocm.errors import InputError
from yolo_rocm.inputs import urls
from yolo_rocm.inputs.urls import fetch_image, probe

IMAGE = b"\x89PNG\r\n\x1a\n" + bytes(100)


def answer(code, body=b"", **headers):
    def send(request):
        request.send_response(code)
        for name, value in headers.items():
            request.send_header(name.replace("_", "-"), value)
        request.end_headers()
        request.wfile.write(body)

    return send


def md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


def basic(request):
    if request.headers["Authorization"] == "Basic " + base64.b64encode(b"me:secret").decode():
        return request.reply(IMAGE)
    return answer(401, WWW_Authenticate='Basic realm="cam"')(request)


def digest(request):
    scheme, _, fields = request.headers.get("Authorization", "").partition(" ")
    assert scheme != "Basic"
    if scheme:
        sent = parse_keqv_list(parse_http_list(fields))
        user, target = md5("me", "cam", "secret"), md5("GET", request.path)
        if sent["response"] == md5(user, "n1", sent["nc"], sent["cnonce"], "auth", target):
            return request.reply(IMAGE)
    return answer(401, WWW_Authenticate='Digest realm="cam", nonce="n1", qop="auth"')(request)


@pytest.mark.parametrize("guard", [basic, digest])
@pytest.mark.parametrize("path", ["/a?size=1", "/moved"])
def test_a_camera_gets_the_login_that_it_asks_for(guard, path):
    with serving({"/a?size=1": guard, "/moved": answer(302, Location="/a?size=1")}) as (url, _):
        assert fetch_image(url.replace("//", "//me:secret@") + path, 5) == IMAGE
        with pytest.raises(InputError, match=r"me:\*\*\*@.*HTTP 401 Unauthorized"):
            fetch_image(url.replace("//", "//me:wrong@") + path, 5)


def test_a_login_is_not_sent_to_another_server():
    with (
        serving({"/a": basic}) as (other, requests),
        serving({"/a": answer(302, Location=f"{other}/a")}) as (url, _),
        pytest.raises(InputError, match="HTTP 401"),
    ):
        fetch_image(url.replace("//", "//me:secret@") + "/a", 5)
    assert requests == ["/a"]


def test_a_redirect_may_not_leave_http(photo):
    with serving({}) as (other, requests):
        for location in (photo.absolute().as_uri(), other.replace("http", "ftp")):
            with (
                serving({"/a": answer(302, Location=location)}) as (url, _),
                pytest.raises(InputError, match="unsupported protocol"),
            ):
                fetch_image(f"{url}/a", 5)
    assert requests == []


def test_no_secret_is_logged_or_shown(caplog):
    caplog.set_level(logging.DEBUG)
    with (
        serving({"/a?pwd=secret": answer(302, Location="/b?sig=secret")}) as (url, _),
        pytest.raises(InputError, match="HTTP 404") as raised,
    ):
        fetch_image(f"{url}/a?pwd=secret", 5)
    assert "secret" not in caplog.text + str(raised.value)


@pytest.mark.parametrize("route", [IMAGE, answer(200, IMAGE)], ids=["with length", "without"])
@pytest.mark.parametrize("read", [fetch_image, probe])
def test_the_size_limit(route, read, monkeypatch):
    with serving({"/a": route}) as (url, _):
        monkeypatch.setattr(urls, "MAX_IMAGE_BYTES", len(IMAGE))
        assert read(f"{url}/a", 5) == IMAGE
        monkeypatch.setattr(urls, "MAX_IMAGE_BYTES", len(IMAGE) - 1)
        with pytest.raises(InputError, match="larger than"):
            read(f"{url}/a", 5)


def test_a_silent_server_times_out():
    done = threading.Event()
    with serving({"/a": lambda request: done.wait(5)}) as (url, _):
        with pytest.raises(InputError, match="timed out"):
            fetch_image(f"{url}/a", 0.05)
        done.set()


@pytest.mark.parametrize(("end", "kind"), [(b"#EXT-X-ENDLIST\n", "video"), (b"", "live")])
def test_a_playlist_with_an_end_is_a_recording(end, kind):
    routes = {"/all": b"#EXTM3U\n#EXT-X-STREAM-INF:\nlow\n", "/low": b"#EXTM3U\n0.ts\n" + end}
    with serving(routes) as (url, _):
        assert probe(f"{url}/all", 5) == probe(f"{url}/low", 5) == kind


def test_a_proxy_is_used_though_a_socks_proxy_is_also_named():
    script = "import sys, yolo_rocm.inputs.urls as u; print(len(u.fetch_image(sys.argv[1], 5)))"
    others = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with serving({}) as (url, _), serving({f"{url}/a": IMAGE}) as (proxy, _):
        proxies = {"http_proxy": proxy, "all_proxy": proxy.replace("http", "socks5")}
        command = [sys.executable, "-c", script, f"{url}/a"]
        assert int(subprocess.check_output(command, env=others | proxies)) == len(IMAGE)
