import json

from tests.support.cli import error_of, run


def test_the_report_has_every_stage(model, photo):
    report = json.loads(run("benchmark", photo, "--model", model, "--runs", 7, "--json").stdout)
    assert list(report["stages"]) == [
        "decode",
        "preprocess",
        "inference",
        "postprocess",
        "end_to_end",
    ]
    for timing in report["stages"].values():
        assert 0 < timing["median_ms"] <= timing["p99_ms"]
        assert timing["median_ms"] <= report["stages"]["end_to_end"]["median_ms"]
        assert round(timing["fps"] * timing["median_ms"]) == 1000
    assert (report["runs"], report["precision"], report["image_size"]) == (7, "fp32", [96, 128])
    assert report["device"].startswith("cpu")
    assert report["cpu_ms_per_frame"] > 0


def test_it_needs_no_image_but_refuses_a_bad_one(model):
    table = run("benchmark", "--model", model, "--runs", 2).stdout
    assert all(text in table for text in ("1080x1920", "end to end", "CPU time per frame"))
    assert "missing.jpg" in error_of("benchmark", "missing.jpg", "--model", model)
