"""A real Ray cluster and a real S3 server, both on loopback. Run as a program, it is the former."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.cli import wait_until

ROOT = Path(__file__).parents[2]
KEY, SECRET = "test-key", "test-secret-value"
OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # A started cluster reports that statistics are off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only.
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_REGION": "us-east-1",
}
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "test-token"}
"""For the cluster and its drivers. Ray would keep its own in a home folder, and theirs differ."""


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [bound.getsockname()[1] for bound in sockets]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def s3_server(folder):
    """Yields the variables that reach it."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{s}.port{g}" for s in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(lambda: server.poll() is not None or is_listening(ports["s3.port"]))
        assert server.poll() is None, (folder / "log").read_text()
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
    finally:
        server.kill()
        server.wait()


@contextmanager
def two_nodes(folder):
    """Yields its address and process. It has none of the driver's files or credentials."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "RAY_"))}
    variables |= OFFLINE | TOKEN
    variables |= {"YOLO_ROCM_CACHE": str(folder / "cache"), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "tests.ray.rig"]
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdin=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or (folder / "address").exists(), 120)
            yield (folder / "address").read_text(), process.pid
        finally:
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def descendants(pid):
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                yield child
                yield from descendants(child)


def holder_of(path, ancestor):
    """Which of `ancestor`'s processes has the file open."""
    for pid in descendants(ancestor):
        with suppress(OSError):
            if any(fd.resolve() == path.resolve() for fd in Path(f"/proc/{pid}/fd").iterdir()):
                return pid
    return None


def _serve_until_stdin_closes():
    from ray.cluster_utils import Cluster

    from yolo_rocm.ray.cluster import starting_offline

    # The GPU is only a count. It lets a test ask for one that does not work.
    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster()
    try:
        with starting_offline():
            cluster.add_node(include_dashboard=False, **node)
        cluster.add_node(num_gpus=1, **node)
        Path("starting").write_text(cluster.address)
        Path("starting").rename("address")
        sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve_until_stdin_closes()
