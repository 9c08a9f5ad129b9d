"""A real RTSP server on loopback, cameras that publish to it, and an MJPEG camera."""

import itertools
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2

from tests.support import videos
from tests.support.cli import wait_until

PASSWORD = "s3cr3t-pass"
CONFIG = """
logLevel: info
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers:
  - user: admin
    pass: {password}
    permissions: [{{action: publish}}, {{action: read}}]
paths:
  all_others:
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def mjpeg(image, count=4):
    """A route for `serving`, which sends `count` frames and hangs up."""
    jpeg = cv2.imencode(".jpg", image)[1].tobytes()
    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"

    def send(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        with suppress(OSError):
            for _ in range(count):
                request.wfile.write(head.encode() + jpeg + b"\r\n")
                time.sleep(0.02)

    return send


@contextmanager
def rtsp_server(program, folder):
    port, log = free_port(), Path(folder, "mediamtx.log")
    config = Path(folder, "mediamtx.yml")
    config.write_text(CONFIG.format(port=port, password=PASSWORD))
    with log.open("w") as output, subprocess.Popen([program, config], stdout=output) as server:
        try:
            wait_until(lambda: f"127.0.0.1:{port}" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def publishing(url, images, aspect=1):
    """Sends `images` over and over at 30 fps. Yields a list that grows with each frame sent."""
    sent, stop = [], threading.Event()

    def publish():
        with (
            suppress(av.FFmpegError),
            av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container,
        ):
            stream = videos.add_video_stream(container, images[0], rate=30)
            stream.codec_context.sample_aspect_ratio = Fraction(aspect)
            for number, image in enumerate(itertools.cycle(images)):
                frame = av.VideoFrame.from_ndarray(image, format="bgr24")
                frame.pts = number
                container.mux(stream.encode(frame))
                sent.append(number)
                if stop.wait(1 / 30):
                    break

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        wait_until(lambda: sent)
        yield sent
    finally:
        stop.set()
        thread.join()
