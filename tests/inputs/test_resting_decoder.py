from contextlib import closing
from dataclasses import replace

import av
import numpy as np
import pytest

from tests.support.footage import RATE, Footage
from yolo_rocm.inputs.groups import Coding
from yolo_rocm.inputs.pictures import decode_without_delay
from yolo_rocm.inputs.resting_decoder import RestingDecoder
from yolo_rocm.inputs.video import SoftwareDecoder
from yolo_rocm.vision.motion import StillnessJudge

VISIT = Footage(seconds=8, visits=((2.6, 3.6),), scale=0.2)


def play(path, is_late=lambda _: False):
    """Each frame, with the number of the packet at which it was given."""
    given = []
    with av.open(path) as container:
        stream = container.streams.video[0]
        decode_without_delay(stream.codec_context)
        resting = RestingDecoder(SoftwareDecoder(stream), Coding.of(stream, ""), StillnessJudge(()))
        with closing(resting):
            for number, packet in enumerate(container.demux(stream)):
                step = resting.probe if is_late(number) else resting.decode
                given += [(number, frame) for frame in step(packet if packet.size else None)]
    return given


@pytest.mark.parametrize(
    "footage", [VISIT, replace(VISIT, b_frames=3), replace(VISIT, codec="libx265", seconds=7.2)]
)
def test_it_catches_up_with_the_start_of_a_visit_and_rests_again(data, footage):
    given = play(path := footage.save(data, "a.mkv"))
    with av.open(path) as container:
        whole = [(frame.time, frame.to_ndarray()) for frame in container.decode(video=0)]
    assert [frame.time for _, frame in given] == [time for time, _ in whole]
    assert all(frame.is_still for _, frame in given[1:40] + given[150:155])
    for number in range(65, 90):
        given_at, frame = given[number]
        assert np.array_equal(frame.full.to_ndarray(), whole[number][1])
        assert given_at - number <= 0.6 * RATE
        assert frame.arrival or given_at - number <= footage.b_frames + 2
    assert max(given_at - number for number, (given_at, _) in enumerate(given)) <= 1.3 * RATE
    assert np.array_equal(given[30][1].full().to_ndarray(), whole[0][1])


def test_packets_that_there_is_no_time_to_decode_still_lead_to_rest(data):
    given = play(VISIT.save(data, "a.mkv"), lambda number: 100 < number < 150)
    assert [frame.is_still for _, frame in given if 6 <= frame.time < 7] == [True] * RATE


def test_it_gives_up_its_rest_in_a_group_too_long_to_catch_up_with(data):
    footage = Footage(seconds=13, visits=(), size=(320, 180), noise=0, group=400)
    given = play(footage.save(data, "a.mkv"))
    assert [frame.time for _, frame in given] == pytest.approx(np.arange(13 * RATE) / RATE)
    assert [given_at for given_at, _ in given[300:]] == list(range(300, 325))
