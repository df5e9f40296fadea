"""A real registry, and an image to put in it."""

import gzip
import hashlib
import json
import os
import subprocess
import threading
import urllib.request
from contextlib import contextmanager

from harness import WORK, eventually
from team import free_port


@contextmanager
def serving(engine, port, *argv):
    server = subprocess.Popen(engine.in_network(*argv), stderr=subprocess.DEVNULL)
    listening = engine.in_network("ss", "-Htln", f"sport = {port}")
    try:
        eventually(lambda: subprocess.check_output(listening))
        yield
    finally:
        server.kill()
        server.wait()


def command(machine, host, more=""):
    folder = machine.root / f"registry-{host.replace(':', '-')}"
    config = f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: '{folder}'}}}}\n"
    config += f"http: {{addr: '{host}'}}\n{more}"
    folder.with_suffix(".yml").write_text(config)
    return [WORK / "unpacked/usr/bin/docker-registry", "serve", folder.with_suffix(".yml")]


def serve(machine, host, more=""):
    registry = machine.spawn_program(*command(machine, host, more), stdout=subprocess.DEVNULL)
    assert any(b"listening on" in line for line in registry.stderr)
    threading.Thread(target=registry.stderr.read, daemon=True).start()
    return registry


def serve_to_nodes(machine):
    """Start a registry that the Kubernetes rig trusts, with base:1. Return it and its address."""
    registry = serve(machine, host := f"10.200.0.1:{free_port()}")
    (trust := WORK / "kubernetes/cluster-state/registries" / host).mkdir(parents=True)
    (trust / "hosts.toml").write_text(
        f'[host."http://{host}"]\ncapabilities = ["pull", "resolve"]\n'
    )
    layers = WORK / "cache/python-3.tar", WORK / "kubernetes/cluster-state/driver.tar"
    push(f"http://{host}/v2/base", *(tar.read_bytes() for tar in layers))
    return registry, host


def push(registry, *tars):
    def put(path, data, kind="application/octet-stream"):
        request = urllib.request.Request(path, data, {"Content-Type": kind}, method="PUT")
        urllib.request.urlopen(request).close()

    def blob(kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        place = urllib.request.urlopen(f"{registry}/blobs/uploads/", b"").headers["Location"]
        put(f"{place}&digest={digest}", data)
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "size": len(data),
            "digest": digest,
        }

    digests = [f"sha256:{hashlib.sha256(tar).hexdigest()}" for tar in tars]
    layers = {"type": "layers", "diff_ids": digests}
    machine = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    config = {"os": "linux", "architecture": machine, "rootfs": layers, "config": {"Env": ["A=b"]}}
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(tar, 1)) for tar in tars],
    }
    kind = "application/vnd.oci.image.manifest.v1+json"
    put(f"{registry}/manifests/1", json.dumps(manifest).encode(), kind)
