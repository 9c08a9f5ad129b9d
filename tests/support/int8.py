"""Gives int8 another engine's scope, as resuming that engine's results does."""

from yolo_rocm.settings.detector import DetectorSettings


def use_scope(monkeypatch, scope):
    parse = DetectorSettings.parse
    monkeypatch.setattr(
        DetectorSettings, "parse", lambda **given: parse(**given | {"int8_scope": scope})
    )
