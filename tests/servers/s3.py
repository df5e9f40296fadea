"""A real S3 server on loopback: SeaweedFS, which `scripts/test --s3` installs."""

import json
import subprocess
from contextlib import contextmanager, suppress

import fsspec

from harness import WORK, eventually
from team import free_port

KEY, SECRET = "made-up-key", "made-up-secret"
_IDENTITY = {
    "name": "tester",
    "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
    "actions": ["Admin", "Read", "Write", "List"],
}


@contextmanager
def s3_server(folder):
    """Yield the server's port, and a file system for the test's own look at it."""
    (folder / "users.json").write_text(json.dumps({"identities": [_IDENTITY]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3": "true",
        "s3.config": folder / "users.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "filer.localSocket": folder / "filer.sock",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 200,
        "volume.minFreeSpace": 0,
    }
    argv = [WORK / "seaweedfs/bin/weed", "server", *(f"-{k}={v}" for k, v in options.items())]
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(argv, stdout=log, stderr=log, cwd=folder)
    address = f"http://127.0.0.1:{ports['s3.port']}"
    files = fsspec.filesystem(
        "s3", key=KEY, secret=SECRET, endpoint_url=address, use_listings_cache=False
    )

    def takes_a_file():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(Exception):
            files.makedirs("bucket", exist_ok=True)
            return files.pipe_file("bucket/ready", b"x" * 5000) or True

    try:
        eventually(takes_a_file)
        yield ports["s3.port"], files
    finally:
        server.kill()
        server.wait()
