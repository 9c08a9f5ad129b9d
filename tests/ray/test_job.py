"""`detect --ray` on two real nodes, against the single-process result."""

import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tests.ray import rig
from tests.support import scenes
from tests.support.cli import run, start, wait_until
from yolo_rocm.outputs.parquet import schema_for
from yolo_rocm.outputs.records import Fields

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("default_to_the_small_model")]
COUNT = 200


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with rig.two_nodes(tmp_path_factory.mktemp("nodes")) as started:
        yield started


@pytest.fixture
def cluster(nodes, offline, monkeypatch):
    for name, value in rig.TOKEN.items():
        monkeypatch.setenv(name, value)
    return nodes


@pytest.fixture(scope="module")
def s3_variables(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("seaweedfs is not installed (make test-ray)")
    with rig.s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_"))]:
        monkeypatch.delenv(name)
    for name, value in rig.OFFLINE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def s3(s3_variables, monkeypatch):
    for name, value in s3_variables.items():
        monkeypatch.setenv(name, value)
    return fs.S3FileSystem(
        access_key=rig.KEY,
        secret_key=rig.SECRET,
        region="us-east-1",
        endpoint_override=s3_variables["AWS_ENDPOINT_URL"],
        allow_bucket_creation=True,
    )


@pytest.fixture
def photos():
    """Each has its own score, so that no row can pass for another."""
    for number in range(COUNT):
        image = scenes.squares((scenes.RED_BOX, (255 - number // 5, 0, 0)))
        image[64:96, 96:128, 0] = 255 - number % 5
        scenes.save(image, f"photos/{number // 100}/{number:03d}.png")
    return Path("photos")


def rows(table, prefix=""):
    named = [row | {"source": row["source"].removeprefix(prefix)} for row in table.to_pylist()]
    return sorted(named, key=lambda row: row["source"])


def single_process(*arguments, status=0):
    run("detect", *arguments, "--results", "single.parquet", status=status)
    return rows(pq.read_table("single.parquet"))


def finish(process, status=0):
    try:
        stdout, stderr = process.communicate(timeout=150)
    finally:
        process.kill()
    assert (process.returncode, stdout) == (status, ""), stderr
    assert "Traceback" not in stderr
    assert rig.SECRET not in stderr
    return stderr


@contextmanager
def held_at(photo, cluster, *arguments):
    """Starts a run, and yields it and the worker that is stuck reading `photo`, now a pipe."""
    photo.rename("aside")
    os.mkfifo(photo)
    pipe = os.open(photo, os.O_RDWR)
    driver = start("detect", "--ray", cluster[0], *arguments)
    try:
        worker = wait_until(lambda: driver.poll() or rig.holder_of(photo, cluster[1]), 120)
        assert driver.poll() is None, driver.stderr.read()
        Path("aside").replace(photo)
        yield driver, worker
    finally:
        driver.kill()
        os.close(pipe)


def test_a_private_ray_contacts_nobody_and_its_workers_keep_the_users_home(photo, monkeypatch):
    """Ray's own requests honour the proxy variables, so this proxy would get every one."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        for name in ("YOLO_ROCM_CACHE", "XDG_CACHE_HOME"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HOME", str(Path("home").absolute()))
        finish(start("detect", photo, "--ray", "local", "--results", "out"))
        assert not select.select([proxy], [], [], 0)[0]
    assert rows(pq.read_table("out")) == single_process(photo)
    assert list(Path("home/.cache/yolo-rocm/shipped").iterdir())


def test_s3_with_a_worker_killed_midway_gives_the_single_process_result(cluster, s3, photos, model):
    Path("names.txt").write_text("rot\ngruen\nblau\n")
    shutil.copy("photos/0/000.png", "local.png")
    expected = single_process(photos, "local.png", "--labels", "names.txt")
    s3.create_dir("bucket")
    for path in photos.rglob("*.png"):
        with s3.open_output_stream(f"bucket/{path}") as stream:
            stream.write(path.read_bytes())
    listed = [f"s3://bucket/{path}" for path in sorted(photos.glob("1/*.png"))]
    Path("list.txt").write_text("\n".join(listed))

    sources = ["s3://bucket/photos/0/", "local.png", "--list", "list.txt", "--labels", "names.txt"]
    results = ["--results", "s3://bucket/out"]
    with held_at(Path("local.png"), cluster, *sources, *results) as (driver, worker):
        model.unlink()  # So the next worker can only have what was shipped.
        Path("names.txt").unlink()
        os.kill(worker, signal.SIGKILL)
        stderr = finish(driver)

    table = pq.read_table("bucket/out", filesystem=s3)
    assert rows(table, "s3://bucket/") == expected
    assert [found["label"] for found in expected[0]["detections"]] == ["rot", "blau"]
    assert table.schema.equals(schema_for(Fields()))
    assert table.schema.metadata == schema_for(Fields()).metadata
    assert "Detectors on Ray: 2, with 1 core each." in stderr
    assert "201 frames in" in stderr
    assert "Warning" not in stderr


def test_an_address_where_nothing_listens(photo):
    address = f"127.0.0.1:{rig.free_ports(1)[0]}"
    stderr = finish(start("detect", "--ray", address, photo, "--results", "out"), status=1)
    assert stderr.startswith(f'Error: Cannot join Ray at "{address}": Connection refused.')


def test_resuming_after_the_driver_is_killed(cluster, photos):
    expected = single_process(photos)
    normalised = Path("photos/0/003.png")
    content = normalised.read_bytes()
    normalised.write_bytes(b"")
    arguments = [photos, "--results", "out"]
    with held_at(Path("photos/1/150.png"), cluster, *arguments) as (driver, _):
        wait_until(lambda: list(Path("out").glob("*-0000000.parquet")))
        driver.kill()
        driver.communicate()
    partial = rows(pq.read_table("out"))
    assert len(partial) < COUNT
    assert partial[3]["detections"] is None
    assert partial[3]["error"].startswith('"photos/0/003.png" is empty.')

    normalised.write_bytes(content)
    stderr = finish(start("detect", "--ray", cluster[0], *arguments, "--resume"))
    # A worker may finish one more file in the moment that it outlives its driver.
    skipped = int(re.search(r"Resuming after (\d+) finished inputs", stderr)[1])
    assert len(partial) - 1 <= skipped < COUNT
    assert f"\n{COUNT - skipped} frames in" in stderr
    assert rows(pq.read_table("out")) == expected
    assert sorted(pd.read_parquet("out")["source"]) == [row["source"] for row in expected]


def test_a_gpu_that_does_not_work_is_an_error_and_not_the_cpu(cluster, photo):
    if os.path.exists("/dev/kfd") or os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine's GPU may work")
    process = start("detect", "--ray", cluster[0], photo, "--results", "out", "--device", "auto")
    assert "Ray has GPUs, but a worker cannot use its own." in finish(process, status=1)
    assert not Path("out").exists()


def test_the_callable_in_map_batches(cluster, photos, model):
    items = [{"path": str(path)} for path in photos.resolve().glob("0/00*")]
    program = f"""
import ray
from yolo_rocm import BatchDetector
ray.init("{cluster[0]}")
ray.data.from_items({items}, override_num_blocks=2).map_batches(
    BatchDetector, fn_constructor_kwargs={{"model": "{model.resolve()}", "device": "cpu"}},
    compute=ray.data.ActorPoolStrategy(size=1), batch_size=4,
).write_parquet("{Path("out").resolve()}")
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=150)
    assert rows(pq.read_table("out"), f"{Path.cwd()}/") == single_process("photos/0/00*")


def test_a_private_ray_with_a_shard_and_inputs_that_fail(s3, photos, monkeypatch):
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.delenv(name)  # The product sets them.
    s3.create_dir("empty")
    bad = [f"s3://empty/{n}{suffix}" for n in range(6) for suffix in (".png", "/", "v.mp4")]
    expected = single_process(photos, "--shard", "1/2")
    process = start("detect", "--ray", photos, *bad, "--results", "out", "--shard", "1/2")
    stderr = finish(process, status=1)
    found = rows(pq.read_table("out"))
    assert found[: len(expected)] == expected
    errors = {row["error"].replace(row["source"], "X") for row in found[len(expected) :]}
    assert errors == {
        '"X" does not exist. Check the address.',
        '"X" is not an image, and only images run on Ray. Run videos and cameras without --ray.',
        'There are no images in "X". Give an object or a folder, with no wildcard.',
    }
    assert stderr.count("Error: ") == len(found) - len(expected)


def test_detectors_that_each_hold_a_gpu_finish_the_job(cluster, photo):
    """Ray Data has rules of its own for work that asks for a GPU, whatever the engine."""
    program = """
from yolo_rocm import cli
from yolo_rocm.ray import job
from yolo_rocm.ray import cluster
job.place = lambda *_: cluster.Placement(detectors=1, cores=1, gpus=1)
cli.run()
"""
    arguments = ["detect", photo, "--ray", cluster[0], "--results", "out"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=300)
    assert [len(found) for found in pd.read_parquet("out")["detections"]] == [2]
