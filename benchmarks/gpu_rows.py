"""The GPU rows. On PyTorch's CPU build they only rehearse, and say so."""

from benchmarks.accuracy import LEAST_AP, check_accuracy
from benchmarks.contenders import OURS, TORCH, Bench, doing
from benchmarks.report import print_ratios, race, ratio

BARE = "The engine alone"
PEER_BATCHES = (8, 16, 32, 64)
PHOTOS, REHEARSAL_PHOTOS = 2048, 64


def compare_on_gpu(
    bench: Bench, device: str, peer_device: str | None, photos: int | None, rounds: int
) -> None:
    """Prints each ratio once it is known, so that a later failure or time limit loses little."""
    ours = bench.ours(device=device)
    facts = ours.ask("describe")
    is_gpu = facts["is_gpu"]
    photos = photos or (PHOTOS if is_gpu else REHEARSAL_PHOTOS)
    settings = {"device": peer_device or peer_device_for(facts["device"], is_gpu)}
    settings |= {"quantize": 16} if is_gpu else {}
    checkpoint, folder = bench.convert(), bench.folder_of(photos)
    peer = bench.peer(checkpoint, **settings)
    place = "GPU" if is_gpu else "CPU, not a GPU"
    print(f"{OURS} runs on {facts['engine']} in {facts['precision']}.")
    print(f"Ultralytics runs on {peer.ask('describe', bench.clip)}.")

    def report(name: str, ratios: list[float], target: float) -> None:
        print_ratios([(f"{place}: {name}", ratios, target if is_gpu else None)])

    both = {OURS: ours, TORCH: peer}
    latency = race(f"{place}: one 1080p frame", doing("latency", bench.clip, both), rounds)
    report("latency, against Ultralytics", ratio(latency, TORCH, OURS), 5)

    # Ultralytics is the slow side, so one round picks its batch size, and only that one races.
    batches = {
        f"{TORCH}, batch {n}": bench.peer(checkpoint, batch=n, **settings) for n in PEER_BATCHES
    }
    trial = race(f"{place}: choosing a batch size", doing("files", folder, batches), 1)
    best = min(trial, key=trial.__getitem__)
    both = {OURS: ours, best: batches[best]}
    files = race(f"{place}: a folder of {photos} JPEGs", doing("files", folder, both), rounds)
    report(f"the folder, against {best}", ratio(files, best, OURS), 10)

    contenders = doing("ready", folder, {OURS: ours}) | doing("bare", folder, {BARE: ours})
    ready = race(f"{place}: ready 640x640 frames", contenders, rounds)
    report("ready frames, against the engine alone", ratio(ready, BARE, OURS), 1 / 1.2)
    check_accuracy(bench.data, bench.model, {f"--device {device}": LEAST_AP})


def peer_device_for(device: str, is_gpu: bool) -> str:
    """Ultralytics' name for the device that we run on, such as "1" for "rocm:1"."""
    return (device.partition(":")[2] or "0") if is_gpu else "cpu"
