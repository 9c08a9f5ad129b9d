"""The doctor on a made-up machine, with the outcome of each trial given."""

from yolo_rocm.checks.doctor import examine
from yolo_rocm.checks.engines import Trial


def diagnose(root, *working):
    def outcome(device):
        works = device.startswith(("cpu", "openvino", "ref", *working))
        return Trial(device, "ok" if works else "unavailable", "As given.")

    return examine(outcome, root)


def problems(diagnosis):
    return [f"{found.message} {found.fix}" for found in diagnosis.findings if found.is_problem]
