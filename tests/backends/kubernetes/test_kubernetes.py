"""What is particular to Kubernetes, on the real cluster and under the shipped role."""

import asyncio
import json
import os
import re
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from clusters import installation_of
from cosmic.protocol.errors import Unavailable
from cosmicd import aio
from cosmicd.backends.kubernetes.api.connection import Api, Refused
from cosmicd.backends.kubernetes.api.pods import Pods
from harness import BUSYBOX_IMAGE, PATIENCE_S, eventually
from proxy import Proxy

pytestmark = pytest.mark.kubernetes

SMALL = ["--image", BUSYBOX_IMAGE]
POOL = """
[pools.fast]
gpu = "2g.20gb"
[pools.fast.kubernetes]
node_selector = {"kubernetes.io/hostname" = "node2"}
tolerations = [{key = "dedicated", operator = "Exists"}]
host_network = true
labels = {"kueue.x-k8s.io/queue-name" = "team"}
[pools.rdma.kubernetes]
resources = {"rdma/ib" = 1}
runtime_class = "absent"
"""
NEW_KIND = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.rig.invalid}
spec:
  group: rig.invalid
  scope: Cluster
  names: {plural: things, kind: Thing}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


@pytest.fixture
def proxy(machine):
    proxy, config = Proxy(("10.200.0.1", 6443)), Path(machine.env["KUBECONFIG"]).read_text()
    config = config.replace("10.200.0.1:6443", f"127.0.0.1:{proxy.port}")
    (machine.root / "kubeconfig").write_text(config)
    machine.env["KUBECONFIG"] = str(machine.root / "kubeconfig")
    return proxy


def test_an_outage_fails_no_job_and_logs_outlive_the_pod(machine, engine, proxy):
    script = r"echo before; until [ -e go ]; do sleep 0.1; done; printf 'after\r\377'"
    run = machine.spawn("run", "--name", "cut", *SMALL, "--", script)
    assert run.stdout.readline() == b"before\n"
    job = machine.json("jobs", "show", "cut")
    proxy.cut()
    assert run.wait() == 125 and b"The job goes on" in run.stderr.read()
    assert "does not answer" in machine.wait_for(job, lambda: machine.show(job)["stalled"])
    engine.kubectl("exec", engine.pods(job)[0]["metadata"]["name"], "--", "touch", "go")
    machine.wait_for(job, lambda: engine.pods(job)[0]["status"]["phase"] == "Succeeded")
    assert machine.show(job)["status"] == "RUNNING"
    proxy.is_up = True
    assert machine.until(job, "SUCCEEDED")["attempt"] == 1
    eventually(lambda: not engine.pods(job))
    assert machine.logs(job) == b"before\nafter\r\xff"
    machine.run("jobs", "delete", job["id"], "--yes")
    ours = f"cosmicac/installation={installation_of(machine)}"
    eventually(lambda: not engine.objects("pods,pvc,secrets,services", ours))


def test_a_shell_goes_on_at_the_exact_byte_after_the_api_server_is_cut_off(machine, proxy):
    job = machine.until(machine.create(grace="1h"), "RUNNING")
    shell = machine.shell(job)
    shell.ask("kept=$RANDOM$RANDOM; echo $kept >kept; stty -echo; echo read$?", "read0")
    shell.type('for n in $(seq 300); do echo -n "<$n>"; sleep 0.01; done\r')
    shell.expect("<20>")
    proxy.is_silent = True
    shell.type("echo once >>typed\r")
    time.sleep(1)
    proxy.cut()
    proxy.is_silent, proxy.is_up = False, True
    shell.ask("echo [$((kept - $(cat kept)))] $(cat typed).", r"\[0] once\.")
    assert re.findall(r"<(\d+)>", shell.output.decode()) == [str(n) for n in range(1, 301)]

    proxy.cut()
    shell.expect("the cluster does not answer")
    proxy.is_up = True
    # Not a shell script, since no stop waits for a shell that has a terminal.
    saves = "import signal as s, time; s.pthread_sigmask(s.SIG_BLOCK, [15]); print('be' + 'gan'); "
    saves += "s.sigwait([15]); time.sleep(1); open('saved', 'w')"
    shell.ask(f'python3 -c "{saves}"', "began")
    machine.run("jobs", "stop", job["id"])
    machine.run("jobs", "cp", f"{job['id']}:saved", ".")
    assert (machine.cwd / "saved").exists()


def test_a_silent_api_server_is_named(machine, proxy):
    job = machine.until(machine.batch("sleep 600", *SMALL), "RUNNING")
    proxy.is_silent = True
    assert "(it is silent)" in machine.wait_for(job, lambda: machine.show(job)["stalled"])
    assert "it is silent" in machine.run("jobs", "list").stderr
    proxy.cut()
    proxy.is_silent, proxy.is_up = False, True
    assert machine.wait_for(job, lambda: not machine.show(job)["stalled"])


def test_a_watch_whose_place_is_gone_lists_again_and_reports_no_outage(engine):
    """A young cluster remembers every change of its pods, but not the time before a new kind."""
    engine.kubectl("apply", "-f", "-", input=NEW_KIND)
    # `kubectl wait` fails at once if it looks before the new kind has any condition.
    eventually(lambda: "Established" in engine.kubectl("get", "crd/things.rig.invalid", "-ojson"))
    engine.kubectl("wait", "crd/things.rig.invalid", "--for", "condition=Established")

    async def watch():
        api = Api(os.environ["KUBECONFIG"], None, None)
        api.path = lambda kind: "/apis/rig.invalid/v1/things"
        with pytest.raises(Refused, match="too old") as refusal:
            while True:
                with suppress(Unavailable):  # until the new kind's cache is ready
                    await anext(api.watch(api.path(""), resourceVersion="1"))
                await asyncio.sleep(0.2)
        assert refusal.value.status == 410
        pods = Pods(api, "cosmicac/installation=none")
        pods.version = "1"
        async with aio.running(pods.watch()):
            while pods.version in ("1", None):
                await pods.now()
                await pods.news()

    asyncio.run(asyncio.wait_for(watch(), PATIENCE_S))


def test_each_kind_of_end_has_its_reason(machine, engine):
    hungry = "python3 -c \"b'x' * (1 << 30)\""
    jobs = {
        "out_of_memory": machine.batch(hungry, "--memory", "64m"),
        "exit_code": machine.batch("exit 137", *SMALL),
        "image_pull": machine.batch("true", "--image", "localhost:1/absent:1"),
    }
    resumes = '[ "$RESUME_FROM_CHECKPOINT" ] || { : >$COSMIC_CHECKPOINT_DIR/c; sleep 600; }'
    drained = machine.batch(resumes, *SMALL)
    deleted = machine.create(image=BUSYBOX_IMAGE)
    machine.wait_for(drained, lambda: machine.show(drained)["preemptible"])
    name = engine.pods(drained)[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/cosmicac/pods/{name}/eviction"
    engine.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))
    engine.kubectl("delete", "pod", engine.pods(deleted)[0]["metadata"]["name"])
    for reason, job in jobs.items():
        machine.until(job, "FAILED", reason=reason)
    assert "was deleted" in machine.until(deleted, "STOPPED", reason="lost")["message"]
    history = machine.until(drained, "SUCCEEDED", attempt=2)["history"]
    assert ("QUEUED", "drained") in [(event["status"], event["reason"]) for event in history]


def test_a_partly_scheduled_job_runs_nothing_and_gives_its_gpus_back(machine, engine):
    engine.reserve("3g.40gb")
    machine.settings('[kubernetes]\ngang_timeout = "4s"\n')
    holder = machine.create(image=BUSYBOX_IMAGE, gpu="3g.40gb")
    job = machine.batch("echo ran", *SMALL, "-N", "2", "--gpu", "3g.40gb", "--priority", "10")
    machine.until_message(job, "Insufficient nvidia.com/mig-3g")
    machine.wait_for(
        job,
        lambda: "gave those back" in (machine.show(job)["message"] or "") and not engine.pods(job),
    )
    assert (machine.logs(job), machine.show(holder)["status"]) == (b"", "RUNNING")
    machine.run("jobs", "stop", holder["id"])
    machine.until(job, "SUCCEEDED")
    assert machine.logs(job).count(b"ran") == 2


def test_a_pool_shapes_the_pod_which_gets_no_token_and_no_secret_in_its_spec(machine, engine):
    engine.reserve("2g.20gb")
    machine.settings(POOL)
    machine.run("secrets", "set", "TOKEN", input=b"hunter2")
    job = machine.create(image=BUSYBOX_IMAGE, pool="fast", secrets=["TOKEN"])
    (pod,) = engine.pods(job)
    assert (pod["spec"]["nodeName"], pod["spec"]["hostNetwork"]) == ("node2", True)
    assert "hunter2" not in json.dumps(pod)
    assert machine.sh(job, "ls /var/run/secrets 2>/dev/null; echo $TOKEN") == "hunter2\n"
    planned = machine.create("--dry-run", pool="fast", shards=2)["items"][-1]["metadata"]
    assert planned["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "2"
    spec = machine.create("--dry-run", pool="rdma")["items"][-1]["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {"rdma/ib": "1"}
    assert 'RuntimeClass "absent" not found' in machine.create(pool="rdma", code=1)["message"]
    assert "[pools.rdma.kubernetes]" in machine.run("doctor", code=1).stdout
    assert "volume" in machine.run("batch", "--mount", "/etc:/host", "true", code=1).stderr


def test_gpu_pods_take_the_nvidia_runtime_and_time_sliced_cards_are_seen(machine, engine):
    def runtime_of(**config):
        return machine.create("--dry-run", **config)["items"][-1]["spec"].get("runtimeClassName")

    machine.settings('[pools.plain.kubernetes]\nruntime_class = ""\n')
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}
    engine.kubectl("apply", "-f", "-", input=json.dumps(kind | {"handler": "runc"}))
    assert runtime_of(gpu="h100") == "nvidia"
    assert runtime_of() is runtime_of(gpu="h100", pool="plain") is None
    said = machine.run("doctor").stdout
    assert "the RuntimeClass nvidia" in said and "time-sliced: H100 (1)" in said
    assert machine.run("gpus").stdout.count("time-sliced, for --gpu-memory") == 1
    assert "is Slurm's" in machine.run("batch", "--qos", "high", "true", code=1).stderr


def test_quotas_hold_before_the_scheduler_sees_a_job(team, engine):
    engine.reserve("1g.10gb")
    ada = team.serve().join("ada", "--gpus", "1")
    first = ada.create(image=BUSYBOX_IMAGE, gpu="1g.10gb")
    behind = ada.create(image=BUSYBOX_IMAGE, type="BATCH", command="true", gpu="1g.10gb")
    assert (behind["status"], behind["reason"], engine.pods(behind)) == ("QUEUED", "quota", [])
    ours = f"cosmicac/installation={installation_of(team.admin)}"
    (policy,) = engine.objects("networkpolicies", ours)
    assert engine.pods(first)[0]["metadata"]["labels"].items() > (
        policy["spec"]["ingress"][0]["from"][0]["podSelector"]["matchLabels"].items()
    )
    ada.run("jobs", "stop", first["id"])
    ada.until(behind, "SUCCEEDED")


def test_a_stream_stays_open_for_a_reader_that_stalls_past_the_commands_end(machine, engine, job):
    """A ping of the API server's that met a closed stream would throw its output away."""
    script = "seq 700000; printf 'warned\\0' >&2; exit 7"
    readers = [
        machine.spawn(*words, "--", "sh", "-c", script, stdin=subprocess.DEVNULL)
        for words in (("jobs", "exec", "box"), ("run", "--name", "attached"))
    ]
    for each in readers:
        assert each.stdout.readline() == b"1\n"

    def is_held_open(job):
        pod = engine.pods(job)[0]["metadata"]["name"]
        return "sleep 3600" in engine.kubectl("exec", pod, "--", "ps", "-eo", "args").splitlines()

    for stalled in (job, machine.show({"id": "attached"})):
        machine.wait_for(stalled, partial(is_held_open, stalled))
    for each in readers:
        assert (len(each.stdout.readlines()), each.wait()) == (699_999, 7)
        assert each.stderr.read().endswith(b"warned\0")
    assert not is_held_open(job)
