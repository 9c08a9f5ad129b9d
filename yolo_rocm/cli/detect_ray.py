"""yolo-rocm detect --ray"""

import re
import sys
from contextlib import closing, nullcontext

from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.progress import Tally, progress_bar
from yolo_rocm.cli.terminal import show_error
from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.outputs.run_settings import with_same_defaults, with_same_precision
from yolo_rocm.settings.detector import DetectorSettings
from yolo_rocm.settings.outputs import OutputSettings
from yolo_rocm.system.signals import termination_restorer

RAY_ADDRESS = re.compile(r"auto|local|(ray://)?(\[[0-9a-f:]+\]|[\w.-]+):[0-9]+")


def detect_on_ray(
    address: str,
    inputs: Inputs,
    results: str | None,
    settings: DetectorSettings,
    outputs: OutputSettings,
    timed: bool,
    quiet: bool,
) -> int:
    """Returns how many inputs failed."""
    names = "output", "crops", "sort", "link", "print0", "only_matches", "dataset_format"
    given = {name: getattr(outputs, name) for name in (*names, "objects", "clips", "start_time")}
    given |= vars(outputs.stages)
    given["track"] = given.pop("track_images")
    given["blur"] = given.pop("blur_classes")
    refused = {"--line, --zone or --ignore": given.pop("regions")}
    refused |= {f"--{name.replace('_', '-')}": value for name, value in given.items()}
    refused |= {"--then": settings.model.then}
    refused |= {"--benchmark": timed, "--every": settings.reading.every != 1}
    refused |= {"--format other than parquet": outputs.format != "parquet"}
    if flags := [flag for flag, value in refused.items() if value]:
        raise SettingError(f"--ray cannot take {' or '.join(flags)}.", "Drop one or the other.")
    if not results:
        raise SettingError("--ray needs a place for its data set.", "Add --results FOLDER.")
    from yolo_rocm.ray.cluster import connected, device_kind, prepare
    from yolo_rocm.ray.model_files import pack

    device = device_kind(settings.model.device)
    address = prepare(address)
    from yolo_rocm.ray.dataset import DataSet

    data_set = DataSet(results)
    data_set.check(outputs.resume)
    earlier, is_int8 = data_set.earlier_settings(), settings.model.precision == "int8"
    settings = with_same_defaults(settings, earlier)
    model_files = pack(with_same_precision(settings, earlier if is_int8 else ()))
    restore_termination = termination_restorer()
    with connected(address, device):
        from yolo_rocm.ray.job import Job

        restore_termination()
        job = Job(model_files, device, data_set)
        tally = Tally()
        bar = progress_bar(tally) if sys.stderr.isatty() and not quiet else nullcontext()
        with bar, closing(job.run(inputs.entries(), outputs.shard)) as reports:
            for report in reports:
                tally.total = job.total
                tally.add_counts(report.images, len(report.errors), report.labels, report.seconds)
                for error in report.errors:
                    show_error(InputError(error))
        tally.summarise()
    return tally.failures
