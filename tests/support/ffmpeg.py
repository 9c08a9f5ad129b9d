"""Stands in for an ffmpeg that has VAAPI. It changes those arguments, and runs the real one.

STAND_IN_MODES lists what each start does, and its last entry repeats:

    software    decodes and scales on the CPU
    vulkan      decodes on the CPU, and scales on the Vulkan device
    silent      is refused by the GPU, so that ffmpeg decodes in software
    uneven      writes the first stream far ahead of the second
    green       gives empty surfaces
    die:N       is killed after N bytes of output
    hang:N      stops after N bytes of output, and reads no more
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path


def install(folder, monkeypatch, real):
    """Returns a function that lists each start's process id and arguments."""
    program, node, starts = (Path(folder, name) for name in ("ffmpeg", "renderD128", "starts"))
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{real}" "$@"\n')
    program.chmod(0o755)
    node.touch()
    starts.touch()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("YOLO_ROCM_RENDER_NODE", str(node))
    monkeypatch.setenv("STAND_IN_STARTS", str(starts))
    return lambda: [json.loads(line) for line in starts.read_text().splitlines()]


def without_vaapi(arguments, mode):
    kept, rest = [], iter(arguments)
    for argument in rest:
        if argument.startswith("-hwaccel"):
            next(rest)
        else:
            kept.append(argument)
    position = kept.index("-filter_complex") + 1
    graph = kept[position]
    if mode == "vulkan":
        graph = graph.replace("[0:v]", "[0:v]format=nv12,hwupload,").replace("_vaapi", "_vulkan")
    elif mode == "silent":
        graph = graph.replace("_vaapi", "")
    else:
        # A GPU keeps the range, which FFmpeg's own scaler would change.
        same = "in_range=pc:out_range=pc"
        graph = re.sub(r"\]hwdownload", "]scale_vaapi=w=iw:h=ih,hwdownload", graph)
        graph = graph.replace("scale_vaapi=", f"scale=flags=bilinear:{same}:")
        graph = graph.replace("hwdownload", "lutyuv=0:0:0" if mode == "green" else "null")
    if mode == "uneven":
        graph = graph.replace("[out1]", ",reverse,reverse[out1]")
    kept[position] = graph
    return ["-init_hw_device", "vulkan"] * (mode == "vulkan") + kept


def main(real, *arguments):
    starts = Path(os.environ["STAND_IN_STARTS"])
    modes = os.environ.get("STAND_IN_MODES", "software").split()
    mode, _, limit = modes[min(starts.read_text().count("\n"), len(modes) - 1)].partition(":")
    with starts.open("a") as file:
        print(json.dumps([os.getpid(), arguments]), file=file)
    command = [real, *without_vaapi(arguments, mode)]
    if not limit:
        os.execv(real, command)
    ffmpeg, left = subprocess.Popen(command, stdout=subprocess.PIPE), int(limit)
    while left and (data := os.read(ffmpeg.stdout.fileno(), left)):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        left -= len(data)
    if not left:
        ffmpeg.send_signal(signal.SIGSTOP if mode == "hang" else signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGSTOP if mode == "hang" else signal.SIGKILL)
    sys.exit(ffmpeg.wait())


if __name__ == "__main__":
    main(*sys.argv[1:])
