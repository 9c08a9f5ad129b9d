"""MPEG-TS as cameras and recorders write it: with a clock that jumps, and with gaps."""

from pathlib import Path

import av

from tests.support import videos


def recording(images, start, rate=10, audio=False, name="part.ts"):
    """Its bytes. Every fifth frame is a keyframe."""
    options = {"output_ts_offset": str(start), "flush_packets": "1"}
    with av.open(name, "w", options=options) as container:
        video = videos.add_video_stream(container, images[0], rate=rate)
        video.codec_context.options |= {"g": "5", "sc_threshold": "0"}
        sound = audio and container.add_stream(audio, 48_000, layout="mono")
        for image in images:
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
        container.mux(video.encode(None))
        if sound:
            container.mux(videos.tone(sound, len(images) / rate))
    data = Path(name).read_bytes()
    Path(name).unlink()
    return data


def without(data, first, last, name="gap.ts"):
    """Saves it with the packets from one keyframe up to another left out."""
    Path(name).write_bytes(data)
    with av.open(name) as container:
        keys = [one.pos for one in container.demux(video=0) if one.is_keyframe and one.size]
    Path(name).write_bytes(data[: keys[first]] + data[keys[last] :])
    return Path(name)
