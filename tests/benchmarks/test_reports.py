from pathlib import Path

import pytest

from benchmarks.accuracy import LEAST_AP, check_accuracy
from benchmarks.contenders import ORT, OURS
from benchmarks.gpu_rows import peer_device_for
from benchmarks.headline import VIDEO, Row, headline_table


@pytest.mark.parametrize(("has_bf16", "verdict"), [(True, "3.6: missed"), (False, "2.2: met")])
def test_a_headline_row_has_its_ratio_its_target_and_its_share_of_the_limit(has_bf16, verdict):
    # The rounds give 3, 2.5 and 6, where the ratio of the medians would be 5.
    timings = {ORT: [0.030, 0.100, 0.120], OURS: [0.010, 0.040, 0.020]}
    line = headline_table([Row(VIDEO, timings, 2e9)], 4e11, has_bf16).splitlines()[-1]
    assert (
        line == f"| {VIDEO} | 3.00 | 2.50 to 6.00 | {verdict} | 25% | 100.0 | 20.0 | 5.0 | 4.00 |"
    )


@pytest.mark.parametrize("found", [0.4099, float("nan")])
def test_too_low_an_ap_fails_the_run(monkeypatch, found):
    monkeypatch.setattr("benchmarks.accuracy.average_precision", lambda *_: found)
    with pytest.raises(SystemExit, match="too low"):
        check_accuracy(Path(), Path(), {"": LEAST_AP})


def test_the_least_ap_passes(monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.accuracy.average_precision", lambda *_: 0.410)
    check_accuracy(Path(), Path(), {"": LEAST_AP})
    assert "| No flags | 0.4100 | 0.410 |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("device", "is_gpu", "theirs"),
    [("torch:1", True, "1"), ("rocm", True, "0"), ("torch", False, "cpu")],
)
def test_the_peer_runs_on_our_device(device, is_gpu, theirs):
    assert peer_device_for(device, is_gpu) == theirs
