"""The rigs' clusters, in the place of an Engine. The tests run inside their namespaces."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE, WORK
from training import TORCHRUN


def installation_of(machine):
    for store in (machine.state / "store.db", machine.root / "store.db"):
        if store.exists():
            # A daemon that is this very process still holds its lock, and its log is not merged.
            copy = machine.root / "copy.db"
            for suffix in ("", "-wal"):
                if (part := store.with_name(store.name + suffix)).exists():
                    copy.with_name(copy.name + suffix).write_bytes(part.read_bytes())
            with closing(sqlite3.connect(copy)) as database:
                query = "SELECT value FROM settings WHERE name = 'installation'"
                return database.execute(query).fetchone()[0]
    return None


class Kubernetes:
    image, small_image = PYTHON_IMAGE, BUSYBOX_IMAGE
    groups = low = ()
    torchrun = TORCHRUN
    env = {"KUBECONFIG": str(WORK / "kubernetes/kubeconfig")}

    def settings(self, text):
        before, _, after = text.partition("[kubernetes]\n")
        helper = f'helper_image = "{BUSYBOX_IMAGE}"'
        return f'backend = "kubernetes"\n{before}\n[kubernetes]\n{helper}\n{after}'

    def __init__(self):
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

    def clean_up_after(self, machine):
        if installation := installation_of(machine):
            ours = f"cosmicac/installation={installation}"
            for pod in self.objects("pods", ours):
                patch = [
                    "patch",
                    "pod",
                    pod["metadata"]["name"],
                    "-p",
                    '{"metadata":{"finalizers":null}}',
                ]
                subprocess.run(
                    ["kubectl", "-n", "cosmicac", *patch], capture_output=True, env=self._admin
                )
            self.kubectl("delete", "pods,pvc", "-l", ours, "--grace-period=1", "--wait=false")
