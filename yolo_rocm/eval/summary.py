"""An evaluation as one number, for comparing settings."""

from pathlib import Path

from yolo_rocm.eval.run import Evaluation, open_for_scoring, read_dataset
from yolo_rocm.options import Options


def box_ap(annotations: Path, options: Options) -> float:
    """As `eval` gives it, except that an image which cannot be scored is an error."""
    with open_for_scoring(options, None) as detector:
        shape = detector.model.spec.keypoint_shape
        dataset = read_dataset(annotations, model_points=shape[0] if shape else None)
        report = Evaluation(detector, dataset).run(lambda _: None)
    if report.failures:
        raise report.failures[0]
    return report.scores["boxes"].map50_95
