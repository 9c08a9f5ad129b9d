"""yolo-rocm detect --ray"""

import signal
import sys
from contextlib import closing, nullcontext
from typing import Any

from yolo_rocm.cli.inputs import Inputs
from yolo_rocm.cli.tally import Tally, progress_bar
from yolo_rocm.cli.terminal import show_error
from yolo_rocm.errors import InputError
from yolo_rocm.inputs.sources import Shard
from yolo_rocm.ray.cluster import connected, device_kind, prepare
from yolo_rocm.ray.model_files import pack


def detect_on_ray(
    address: str,
    inputs: Inputs,
    results: str,
    *,
    resume: bool,
    shard: Shard | None,
    fast_decode: bool,
    quiet: bool,
    settings: dict[str, Any],
) -> int:
    """Returns how many inputs failed."""
    device = device_kind(settings["device"])
    address = prepare(address)
    from yolo_rocm.ray.dataset import DataSet

    data_set = DataSet(results)
    data_set.check(resume)
    shipment = pack(settings)
    on_terminate = signal.getsignal(signal.SIGTERM)
    with connected(address, device):
        from yolo_rocm.ray.job import Job

        signal.signal(signal.SIGTERM, on_terminate)  # Ray has put in its own.
        job = Job(shipment, device, fast_decode, data_set)
        tally = Tally()
        bar = progress_bar(tally) if sys.stderr.isatty() and not quiet else nullcontext()
        with bar, closing(job.run(inputs.entries(), shard)) as reports:
            for report in reports:
                tally.total = job.total
                tally.add_counts(report.images, len(report.errors), report.labels)
                for error in report.errors:
                    show_error(InputError(error))
        tally.summarise()
    return tally.failures
