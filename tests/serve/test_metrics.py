"""The counts of recent requests."""

from types import SimpleNamespace

from yolo_rocm.serve import metrics as module


def test_recent_requests_are_forgotten_after_ten_seconds_and_totals_are_not(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100.5)
    monkeypatch.setattr(module, "time", clock)
    metrics = module.Metrics()
    for outcome in ("ok", "overloaded", "overloaded"):
        metrics.count_outcome("yard", outcome)
    clock.monotonic = lambda: 109.5
    metrics.count_refusal("bad_key")
    assert metrics.recent() == {"ok": 1, "overloaded": 2, "bad_key": 1}
    clock.monotonic = lambda: 110.5
    assert metrics.recent() == {"bad_key": 1}
    assert metrics.refusals() == {"overloaded": 2, "bad_key": 1}
