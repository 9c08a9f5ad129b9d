"""An evaluation as one number, for comparing settings."""

from pathlib import Path

from yolo_rocm.eval.run import Evaluation, open_for_scoring, points_of, read_dataset
from yolo_rocm.options import Options


def box_ap(annotations: Path, options: Options) -> float:
    """As `eval` gives it, except that an image which cannot be scored is an error."""
    with open_for_scoring(options, None) as detector:
        dataset = read_dataset(annotations, model_points=points_of(detector.model))
        report = Evaluation(detector, dataset).run(lambda _: None)
    if report.failures:
        raise report.failures[0]
    return report.box_scores.map50_95
