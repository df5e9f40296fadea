"""States and nodes that the two-node rig cannot reach in good time, as Kubernetes writes them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosmicd.backends.interface.launch import Environment, Launch
from cosmicd.backends.kubernetes import inventory, states
from cosmicd.backends.kubernetes.access.end_marks import EndMark, MarkReader, WaitsFor
from cosmicd.backends.kubernetes.affinity import node_affinity
from cosmicd.backends.kubernetes.manifests.job_pods import upload_container
from cosmicd.backends.kubernetes.rootfs.disks import DiskState, loss
from cosmicd.model.gpu_types import GpuFilter
from cosmicd.model.observation import Target
from cosmicd.model.spec import Mount

NOON = states.moment("2026-01-01T12:00:00Z")


def pod(deleted=False, told=None, **status):
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": told}] if told else []
    metadata = {"deletionTimestamp": "2026-01-01T12:00:00Z"} if deleted else {}
    status = {"phase": "Running", "conditions": conditions, **status}
    return {"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}


def test_a_pod_on_a_silent_node_is_lost_once_its_end_is_overdue():
    silent = pod(deleted=True, told="DeletionByTaintManager")
    assert not states.is_over(silent, NOON + 5) and states.is_over(silent, NOON + 61)
    assert states.outcome(silent, NOON + 61).reason == "lost"


def test_an_eviction_for_node_pressure_has_the_kubelets_words():
    said = "The node was low on resource: ephemeral-storage."
    evicted = pod(told="TerminationByKubelet", phase="Failed", reason="Evicted", message=said)
    seen = states.outcome(evicted, NOON)
    assert seen.reason == "evicted" and said in seen.message


def test_a_pod_that_lost_the_race_to_make_a_folder_is_given_time_to_try_again():
    said = 'failed to create subPath directory for volumeMount "data" of container "files"'
    state = {"waiting": {"reason": "CreateContainerConfigError", "message": said}}
    racing = pod(startTime="2026-01-01T12:00:00Z", initContainerStatuses=[{"state": state}])
    assert states.start_failure(racing, NOON + 5) is None
    assert said in states.start_failure(racing, NOON + 600)[1]


def test_a_disruption_that_never_came_ends_nothing():
    assert states.disruption(pod(told="PreemptionByScheduler")) is None


@pytest.mark.parametrize(
    ("asked", "products"),
    [("a10", ("NVIDIA-A10",)), (None, ("NVIDIA-A10", "NVIDIA-A100-SXM4-80GB")),
     ("1g.5gb", ("A100-SXM4-40GB-MIG-1g.5gb",))],
)  # fmt: skip
def test_a_type_is_asked_for_by_product_and_a_slice_never_stands_for_a_card(asked, products):
    nodes = [
        {
            "metadata": {"name": product, "labels": {inventory.PRODUCT: product}},
            "spec": {},
            "status": {"allocatable": {inventory.WHOLE: "4"}},
        }
        for product in ("NVIDIA-A10", "NVIDIA-A100-SXM4-80GB", "A100-SXM4-40GB-MIG-1g.5gb")
    ]
    assert inventory.request_for(GpuFilter(asked), nodes) == inventory.GpuRequest(
        inventory.WHOLE, products
    )


@given(st.binary(max_size=40), st.binary(max_size=40), st.integers(1, 30))
def test_the_end_mark_leaves_stderr_as_it_was_however_it_is_cut(before, after, step):
    marks = MarkReader()
    sent = before + b"\0" + marks.word.encode() + b"007i" + after
    parts = [marks.strip(sent[start : start + step]) for start in range(0, len(sent), step)]
    assert b"".join(data for data, _ in parts) + marks.held == before + after
    assert [mark for _, mark in parts if mark] == [EndMark(7, WaitsFor.END_OF_STDIN)]


def test_a_volume_on_a_cordoned_node_is_not_blamed_on_its_storage_class():
    said = (
        "0/2 nodes are available: 1 node(s) didn't match PersistentVolume's node affinity, "
        "1 node(s) were unschedulable. no new claims to deallocate, preemption: not helpful."
    )
    unscheduled = {"type": "PodScheduled", "reason": "Unschedulable", "message": said}
    seen = states.waiting({"spec": {}, "status": {"conditions": [unscheduled]}}, NOON, False)
    assert seen.reason == "resources" and "one is cordoned" in seen.message


@pytest.mark.parametrize(
    "phrase", ["had volume node affinity conflict", "didn't match PersistentVolume's node affinity"]
)
def test_a_job_that_its_volume_keeps_from_other_nodes_says_so(phrase):
    said = f"0/2 nodes are available: 1 Insufficient nvidia.com/gpu, 1 node(s) {phrase}."
    unscheduled = {"type": "PodScheduled", "reason": "Unschedulable", "message": said}
    seen = states.waiting({"spec": {}, "status": {"conditions": [unscheduled]}}, NOON, False)
    assert seen.reason == "resources" and "the node that has its volume" in seen.message


def test_a_disk_that_could_not_be_saved_says_how_much_is_lost():
    failed = DiskState.read(b"started\nsignalled\ndisk failed 420\nlogged 7\n", NOON)
    assert "in the 7m after 2026-01-01 11:53 UTC is lost" in loss(None, failed, NOON)
    assert "make room" in failed.warning
    assert loss(failed, DiskState.read(b"disk kept 0", NOON), NOON) is None
    assert "kills the whole pod" in loss(failed, None, NOON, out_of_memory=True)


def test_several_types_and_a_least_size_become_products_with_the_first_preferred():
    mebibytes = {"NVIDIA-L4": 23034, "NVIDIA-A100-SXM4-40GB": 40960, "NVIDIA-H100-PCIe": 81559}
    nodes = [
        {
            "metadata": {
                "name": product,
                "labels": {inventory.PRODUCT: product, f"{inventory.WHOLE}.memory": str(size)},
            },
            "spec": {},
            "status": {"allocatable": {inventory.WHOLE: "4"}},
        }
        for product, size in mebibytes.items()
    ]
    l4, a100, h100 = mebibytes
    assert inventory.request_for(GpuFilter(None, 40 << 30), nodes).products == (a100, h100)
    assert inventory.request_for(GpuFilter("l4,a100", 80 << 30), nodes) is None
    required, preferred = node_affinity(
        inventory.request_for(GpuFilter("b200,h100,l4"), nodes), None
    ).values()
    assert required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] == (h100, l4)
    weights = {
        term["preference"]["matchExpressions"][0]["values"][0]: term["weight"] for term in preferred
    }
    assert weights[h100] > weights[l4]


def test_a_job_that_asks_for_a_whole_card_is_kept_off_time_slices():
    labels = {
        "whole": {inventory.PRODUCT: "NVIDIA-L4"},
        "sliced": {inventory.PRODUCT: "NVIDIA-L4-SHARED", f"{inventory.WHOLE}.replicas": "4"},
    }
    nodes = [
        {
            "metadata": {"name": name, "labels": labels[name]},
            "spec": {},
            "status": {"allocatable": {inventory.WHOLE: "4"}},
        }
        for name in labels
    ]
    for wanted in (GpuFilter(), GpuFilter("l4")):
        assert inventory.request_for(wanted, nodes).products == ("NVIDIA-L4",)
    cluster = inventory.cluster(nodes, [])
    assert {gpu.host for gpu in cluster.gpus} == {"whole"} and len(cluster.time_sliced) == 1


def test_an_upload_skips_the_init_container_only_where_the_jobs_own_is_sure_to_do():
    def container(layers, *targets, staged=("/workspace",)):
        launch = Launch(
            target=Target("job", 1),
            name="job",
            workspace_id="job",
            stays_up=False,
            environment=Environment("image", layers=layers),
            mounts=tuple(Mount("claim:data", target) for target in targets),
        )
        return upload_container(launch, staged)

    layered = (Path("layer"),)
    assert container(layered, "/workspace2") == "job"
    assert container(()) == container(layered, "/workspace/data") == "files"
    assert container(layered, staged=("/workspace", "/cosmic")) == "files"
    assert container(layered, staged=()) is None
