"""yolo-rocm detect --ray"""

import re
import signal
import sys
from contextlib import closing, nullcontext

from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.progress import Tally, progress_bar
from yolo_rocm.cli.terminal import show_error
from yolo_rocm.errors import InputError, SettingError
from yolo_rocm.options import Options

RAY_ADDRESS = re.compile(r"auto|local|(ray://)?(\[[0-9a-f:]+\]|[\w.-]+):[0-9]+")


def detect_on_ray(
    address: str, inputs: Inputs, results: str | None, options: Options, timed: bool, quiet: bool
) -> int:
    """Returns how many inputs failed."""
    refused = {f"--{name}": getattr(options, name) for name in ("output", "crops", "blur", "track")}
    refused |= {"--line, --zone or --ignore": options.regions, "--motion": options.motion}
    refused |= {"--sort": options.sort, "--link": options.link, "--print0": options.print0}
    refused |= {"--only-matches": options.only_matches, "--solid": options.solid}
    refused |= {"--benchmark": timed, "--every": options.every != 1}
    refused |= {"--format other than parquet": options.format != "parquet"}
    if flags := [flag for flag, value in refused.items() if value]:
        raise SettingError(f"--ray cannot take {' or '.join(flags)}.", "Drop one or the other.")
    if not results:
        raise SettingError("--ray needs a place for its data set.", "Add --results FOLDER.")
    from yolo_rocm.ray.cluster import connected, device_kind, prepare
    from yolo_rocm.ray.model_files import pack

    device = device_kind(options.device)
    address = prepare(address)
    from yolo_rocm.ray.dataset import DataSet

    data_set = DataSet(results)
    data_set.check(options.resume)
    model_files = pack(options)
    on_terminate = signal.getsignal(signal.SIGTERM)
    with connected(address, device):
        from yolo_rocm.ray.job import Job

        signal.signal(signal.SIGTERM, on_terminate)  # Ray has put in its own.
        job = Job(model_files, device, data_set)
        tally = Tally()
        bar = progress_bar(tally) if sys.stderr.isatty() and not quiet else nullcontext()
        with bar, closing(job.run(inputs.entries(), options.shard)) as reports:
            for report in reports:
                tally.total = job.total
                tally.add_counts(report.images, len(report.errors), report.labels, report.seconds)
                for error in report.errors:
                    show_error(InputError(error))
        tally.summarise()
    return tally.failures
