"""Kubernetes, beside kubectl."""

import itertools
import random
import re
import time

from harness import COSMICAC, PYTHON_IMAGE
from measure import Row, alternate, timed

IDLE_JOBS, IDLE_S = 20, 60


def _rest():
    """The kubelet looks at its containers once a second, so a fixed rest would bias."""
    time.sleep(2 + random.random())


def pod_start(machine):
    """Ours also makes a volume claim, a secret and a policy, and connects for the log."""
    cluster, numbers = machine.engine, itertools.count()
    machine.write("job.config.json", '{"name": "bench"}')

    def ours():
        took = timed(COSMICAC, "jobs", "create")
        assert machine.json("jobs", "show", "bench")["status"] == "RUNNING"
        machine.run("jobs", "delete", "bench", "--yes")
        _rest()
        return took

    def theirs():
        name, started = f"peer-{next(numbers)}", time.perf_counter()
        cluster.kubectl("run", name, "--image", PYTHON_IMAGE, "--command", "--", "sleep", "600")
        cluster.kubectl("wait", f"pod/{name}", "--for", "condition=Ready")
        took = time.perf_counter() - started
        cluster.kubectl("delete", "pod", name, "--grace-period=1")
        _rest()
        return took

    times = alternate(15, ours, theirs)
    yield Row("`jobs create` on Kubernetes", "`kubectl run`, `kubectl wait`", *times, "ms", 1.5)


def request_rate(machine):
    """By the API server's own count for service accounts, of which the daemon's is the only one."""

    def so_far():
        counter = r'dispatched_requests_total\{flow_schema="service-accounts".*\} (\d+)'
        return int(re.search(counter, machine.engine.kubectl("get", "--raw", "/metrics"))[1])

    def with_more(count):
        for job in [machine.create("--no-wait", idle_timeout="5m") for _ in range(count)]:
            machine.until(job, "RUNNING")
        before = so_far()
        time.sleep(IDLE_S)
        return so_far() - before

    few, many = with_more(1), with_more(IDLE_JOBS - 1)
    yield Row(
        f"a minute of {IDLE_JOBS} idle jobs on Kubernetes", "1 idle job", many, few, "requests", 1
    )
