"""The rigs' clusters, in the place of an Engine. The tests run inside their namespaces."""

import fcntl
import json
import os
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from cosmicd.backends.slurm.rootfs.images import Images
from harness import BUSYBOX_IMAGE, GNU_IMAGE, PYTHON_IMAGE, WORK, eventually
from training_jobs import TORCHRUN

ON_EACH = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("kubernetes", "slurm")]

NO_FINALIZERS = '{"metadata":{"finalizers":null}}'
DPKG = """
mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin; cd /tmp
echo 'echo tool ran' >p/usr/bin/tool; chmod 755 p/usr/bin/tool
printf '%s: %s\\n' Package tool Version 1 Architecture all Maintainer a >p/DEBIAN/control
dpkg-deb -b p tool.deb && dpkg -i tool.deb && cd /workspace
"""
"""Installs the program `tool`."""


def with_wheels(machine, more=""):
    mounts = f'mounts = ["{WORK}/wheels:/wheels:ro"]\n'
    machine.settings(f'{mounts}[env]\nPIP_FIND_LINKS = "/wheels"\nPIP_NO_INDEX = 1\n{more}')


def query_store(machine, query):
    for store in (machine.state / "store.db", machine.root / "store.db"):
        if store.exists():
            # A daemon that is this very process still holds its lock, and its log is not merged.
            copy = machine.root / "copy.db"
            for suffix in ("", "-wal"):
                if (part := store.with_name(store.name + suffix)).exists():
                    copy.with_name(copy.name + suffix).write_bytes(part.read_bytes())
            with closing(sqlite3.connect(copy)) as database:
                return database.execute(query).fetchall()
    return []


def installation_of(machine):
    rows = query_store(machine, "SELECT value FROM settings WHERE name = 'installation'")
    return rows[0][0] if rows else None


class Cluster:
    """All workers' tests run on one cluster, and take turns at its cards.

    Otherwise one test's job would keep another's in the queue, or evict it.
    """

    def __init__(self):
        self._reserved = {}

    def reserve(self, gpu_type):
        """Wait until no other test uses cards of this type. They are this test's until it ends."""
        lock = (WORK / f"{type(self).__name__}-{gpu_type}.lock").open("a")
        self._reserved[gpu_type] = lock
        fcntl.flock(lock, fcntl.LOCK_EX)

    def release(self):
        for lock in self._reserved.values():
            lock.close()

    def clean_up_after(self, machine):
        if installation := installation_of(machine):
            self._remove_all_of(installation)
            used = query_store(machine, "SELECT gpu_type FROM usage WHERE gpu_count")
            unreserved = {kind.lower() for (kind,) in used if kind} - self._reserved.keys()
            assert not unreserved, f"call engine.reserve for {unreserved}"


class Kubernetes(Cluster):
    image, small_image = PYTHON_IMAGE, BUSYBOX_IMAGE
    helper_image = PYTHON_IMAGE
    groups = low = ()
    torchrun = TORCHRUN
    shared = "[kubernetes]\nshare_volumes = true\n"
    unprivileged = {"image": "rig/user:1"}, ""
    """A config and settings under which a job is not root."""
    env = {"KUBECONFIG": str(WORK / "kubernetes/kubeconfig")}

    def settings(self, text):
        before, _, after = text.partition("[kubernetes]\n")
        helper = f'helper_image = "{self.helper_image}"'
        return f'backend = "kubernetes"\n{before}\n[kubernetes]\n{helper}\n{after}'

    def __init__(self):
        super().__init__()
        self._admin = dict(os.environ)

    def kubectl(self, *words, **options):
        options["env"] = self._admin
        argv = ["kubectl", "-n", "cosmicac", *words]
        return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout

    def objects(self, kinds, selector):
        return json.loads(self.kubectl("get", kinds, "-l", selector, "-o", "json"))["items"]

    def pods(self, job):
        return self.objects("pods", f"cosmicac/job={job['id']},!cosmicac/helper-for")

    def nodes_of(self, job):
        return {pod["spec"]["nodeName"] for pod in self.pods(job)}

    def _remove_all_of(self, installation):
        ours = f"cosmicac/installation={installation}"
        pods = self.objects("pods", ours)
        for pod in pods:
            patch = ["patch", "pod", pod["metadata"]["name"], "-p", NO_FINALIZERS]
            with suppress(subprocess.CalledProcessError):
                self.kubectl(*patch)
        self.kubectl("delete", "pods,pvc", "-l", ours, "--grace-period=1", "--wait=false")
        if pods and self._reserved:
            eventually(lambda: not self.objects("pods", ours))


class Slurm(Cluster):
    """Its image cache has the rig's images, as if they had been converted."""

    image, small_image = PYTHON_IMAGE, BUSYBOX_IMAGE
    groups, low = (), ("-P", "low")
    torchrun = TORCHRUN
    shared, unprivileged = "", ({}, "[slurm]\nfakeroot = false\n")
    env = {}
    cache = WORK / "slurm/images"

    def __init__(self):
        super().__init__()
        self.setup = ["module load apptainer/1.4.5"]
        images = {PYTHON_IMAGE: "python", GNU_IMAGE: "gnu", BUSYBOX_IMAGE: "busybox"}
        for name, kind in images.items():
            with suppress(FileExistsError):
                Images(self.cache, None).file_for(name).symlink_to(WORK / f"cache/{kind}-3.sif")

    def settings(self, text):
        before, _, after = text.partition("[slurm]\n")
        site = f'setup = {json.dumps(self.setup)}\nimage_cache = "{self.cache}"'
        return f'backend = "slurm"\n{before}\n[slurm]\n{site}\n{after}'

    def jobs(self, mark, *flags):
        """Slurm's id, state and nodes, for each of its jobs whose comment holds `mark`."""
        listed = subprocess.check_output(["squeue", "-ho", "%k %i %T %N", *flags], text=True)
        return [line.split()[1:] for line in listed.splitlines() if mark in line]

    def nodes_of(self, job):
        ((_, _, nodes),) = self.jobs(job["id"])
        return subprocess.check_output(["scontrol", "show", "hostnames", nodes]).split()

    def _remove_all_of(self, installation):
        if left := self.jobs(installation):
            subprocess.run(["scancel", *(each[0] for each in left)], check=True)
            eventually(lambda: not self.jobs(installation))
