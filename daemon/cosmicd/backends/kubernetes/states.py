"""Translating a pod's status into observations and messages."""

import re
from collections.abc import Collection, Iterable
from datetime import datetime

from cosmic.protocol.states import Reason
from cosmicd.backends.kubernetes.api.connection import Object
from cosmicd.backends.kubernetes.manifests.helper_pods import HELPER_LABEL, IMAGE_ANNOTATION
from cosmicd.backends.kubernetes.manifests.installation import claims_of
from cosmicd.backends.kubernetes.rootfs.disks import UNRESTORED
from cosmicd.backends.record import Record
from cosmicd.model.observation import Observation, Phase

# A claim is unbound for a moment at each first start, which is no reason to call the job queued.
_BINDING_S = 30
# A kubelet that is alive confirms a pod's end well within this of its deadline.
_UNCONFIRMED_S = 60
# Pods that start together race to make their volume's folders, and the loser's next try works.
_FOLDER_RACE, _FOLDER_RACE_S = "failed to create subPath directory", 300

_NODE_LOST = Reason.LOST, "Its node stopped answering, or was removed."
_DISRUPTIONS = {
    "PreemptionByScheduler": (Reason.PREEMPTED, "Kubernetes evicted it for a higher priority."),
    "WorkloadEvictedDueToPreempted": (Reason.PREEMPTED, "Kueue evicted it for a higher priority."),
    "EvictionByEvictionAPI": (Reason.DRAINED, "Its node is being drained."),
    "DeletionByTaintManager": _NODE_LOST,
    "DeletionByPodGC": _NODE_LOST,
}
DELETED = Reason.LOST, "Its pod was deleted, and not by cosmicac."
_UNLAYERED = (
    "Its environment could not be unpacked, and `cosmicac jobs logs` says why. That needs room on "
    "the node, GNU's tar, and an image whose user may write those files."
)
_USERLESS = (
    "It could not change to its user, and `cosmicac jobs logs` says why. Use an image that has "
    "setpriv or BusyBox, as Debian's, Ubuntu's and Alpine's do, or leave out --user."
)
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_PULL_FIX = (
    "Check the name and tag. A private image needs `cosmicac secrets set REGISTRY --username NAME`."
)


def moment(text: str | None) -> float | None:
    """Parse a Kubernetes timestamp into seconds since the epoch."""
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() if text else None


def condition(pod: Object, *kinds: str) -> Object:
    """Return the pod's first condition of any of these types, or {}."""
    return next((item for item in pod["status"].get("conditions", ()) if item["type"] in kinds), {})


def container_state(pod: Object, among: str = "containerStatuses") -> Object:
    """Return the state of the pod's first container, or {} until a node has the pod.

    The state has one key: "waiting", "running" or "terminated".
    """
    return next((status["state"] for status in pod["status"].get(among, ())), {})


def image_id(pod: Object) -> str | None:
    ids = (status.get("imageID") for status in pod["status"].get("containerStatuses", ()))
    return next((str(found_id).rpartition("://")[2] for found_id in ids if found_id), None)


def has_control_file(pod: Object, name: str) -> bool:
    """Return whether the pod's control folder has the file `name`."""
    secrets = (volume["secret"] for volume in pod["spec"]["volumes"] if volume["name"] == "given")
    return any(item["path"] == name for secret in secrets for item in secret["items"])


def is_deleting(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def disruption(pod: Object) -> tuple[Reason, str] | None:
    """Return why the cluster is ending the pod, or None if it is not.

    The pod's condition alone may be stale, so the pod must also be failed or being deleted.
    """
    status, target = pod["status"], condition(pod, "DisruptionTarget", "TerminationTarget")
    if not (is_deleting(pod) or status.get("phase") == "Failed"):
        return None
    if target.get("reason") in _DISRUPTIONS and target["status"] == "True":
        return _DISRUPTIONS[target["reason"]]
    if status.get("reason") or target.get("status") == "True":
        cause = status.get("message") or target.get("message") or status.get("reason")
        return Reason.EVICTED, f"Its node ended it: {str(cause).strip().rstrip('.')}."
    return DELETED if is_deleting(pod) else None


def start_failure(pod: Object, now: float) -> tuple[Reason, str] | None:
    """Return why the pod will never start, or None if it still may.

    The kubelet would retry for ever, while the pod holds its GPUs.
    """
    for status in (
        *pod["status"].get("initContainerStatuses", ()),
        *pod["status"].get("containerStatuses", ()),
    ):
        waiting = status["state"].get("waiting", {})
        cause = waiting.get("message", "").rstrip(".")
        if waiting.get("reason") in _PULL_FAILURES:
            setting = pod["metadata"].get("annotations", {}).get(IMAGE_ANNOTATION, "helper_image")
            fix = f"Set {setting} in daemon.toml." if status["name"] == "files" else _PULL_FIX
            return Reason.IMAGE_PULL, f"Could not pull {status['image']}: {cause}.\n{fix}"
        is_new = now < (moment(pod["status"].get("startTime")) or now) + _FOLDER_RACE_S
        may_pass = "timed out" in cause or (_FOLDER_RACE in cause and is_new)
        if waiting.get("reason") == "CreateContainerConfigError" and not may_pass:
            return Reason.START_FAILED, f"Kubernetes could not start it: {cause}."
    return None


def is_over(pod: Object, now: float) -> bool:
    """Return whether the pod has ended, or was deleted and no kubelet will confirm its end."""
    if pod["status"].get("phase") in ("Succeeded", "Failed") or "terminated" in container_state(
        pod
    ):
        return True
    deadline = moment(pod["metadata"].get("deletionTimestamp"))
    return bool(deadline and (now > deadline + _UNCONFIRMED_S or "nodeName" not in pod["spec"]))


def record_of(pod: Object) -> str:
    """Return the launcher's record, which is the container's termination message."""
    return str(container_state(pod).get("terminated", {}).get("message", ""))


def logged_bytes(pod: Object) -> int | None:
    """Return the log's final size, or None if the container was killed before reporting it."""
    match = re.search(r"^logged (\d{1,18})$", record_of(pod), re.MULTILINE)
    return int(match[1]) if match else None


def outcome(pod: Object, now: float) -> Observation:
    """Return the observation of a pod that is over."""
    ended, text = container_state(pod).get("terminated", {}), record_of(pod)
    record, why = Record.read(text.encode()), disruption(pod)
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        why = Reason.START_FAILED, f"Its image must have a /bin/sh, and it did not start: {text}"
    elif record.cause and not why:
        why = record.cause
    elif "unrestored" in text.split():
        why = Reason.START_FAILED, UNRESTORED
    elif "unlayered" in text.split():
        why = Reason.START_FAILED, _UNLAYERED
    elif "userless" in text.split():
        why = Reason.START_FAILED, _USERLESS
    elif "unwritable" in text.split():
        cause = text.splitlines()[0]
        why = Reason.START_FAILED, f"It cannot write to its volume: {cause}. Check storage_class."
    out_of_memory = ended.get("reason") == "OOMKilled"
    return Observation(
        Phase.ENDED,
        exit_code=record.exit_code,
        signalled=record.signalled,
        out_of_memory=out_of_memory,
        has_checkpoint="checkpoint" in text.split(),
        uses_checkpoints="resumable" in text.split(),
        high_water=record.high_water,
        image_id=image_id(pod),
        reason=why[0] if why else None,
        message=why[1] if why else None,
        started_at=moment(ended.get("startedAt")) if record.started else None,
        ended_at=moment(ended.get("finishedAt")) or now,
    )


def waiting(pod: Object, now: float, shared: bool) -> Observation:
    """Return the observation of a pod whose command has not begun.

    `shared` says whether the job has shards, which share a volume.
    """
    scheduled = condition(pod, "PodScheduled")
    cause = (
        scheduled.get("message", "").partition(" preemption: ")[0].partition(" no new claims")[0]
    )
    reason, message = None, "Starting its pod"
    if node := pod["spec"].get("nodeName"):
        message = f"Starting on {node}: mounting its volumes, and pulling its image if need be"
        if now > (moment(scheduled.get("lastTransitionTime")) or now) + _BINDING_S:
            place = f"-n {pod['metadata']['namespace']} {pod['metadata']['name']}"
            message = f"Still starting on {node}. `kubectl describe pod {place}` says why."
    elif missing := re.search(r'persistentvolumeclaim "(?!cosmicac-)(.+?)" not found', cause):
        message = f"Waiting for the claim {missing[1]}. Make it, or mend [volumes] in daemon.toml."
        reason = Reason.DISK
    elif scheduled.get("reason") == "SchedulingGated":
        reason, message = Reason.HELD, "Waiting for its queue on the cluster to admit it."
    elif pod["status"].get("nominatedNodeName"):
        reason, message = Reason.RESOURCES, "Waiting for the pods that it has evicted to end."
    elif cordoned := re.search(r"(\d+) node\(s\) were unschedulable", cause):
        which = "one is" if cordoned[1] == "1" else f"{cordoned[1]} are"
        message = f"Waiting for a node: {which} cordoned, by an admin. Kubernetes says: {cause}"
        reason = Reason.RESOURCES
    elif re.search("volume node affinity conflict|PersistentVolume's node affinity", cause):
        message = (
            "Waiting for room on the node that has its volume, which cannot move. To use another "
            "node's GPUs, copy the files to a new job or volume, or set shared_storage_class. "
            f"Kubernetes says: {cause}"
        )
        reason = Reason.RESOURCES
    elif (
        re.search("unbound|persistent ?volume", cause, re.IGNORECASE)
        and "Insufficient" not in cause
    ):
        if now > (moment(pod["metadata"]["creationTimestamp"]) or now) + _BINDING_S:
            needs = "Shards need ReadWriteMany: check shared_" if shared else "Check "
            message = f"Waiting for its volume. {needs}storage_class. Kubernetes says: {cause}"
            reason = Reason.DISK
    elif scheduled.get("reason") == "Unschedulable":
        reason, message = Reason.RESOURCES, f"Waiting for a node. Kubernetes says: {cause}"
    return Observation(Phase.PENDING, reason=reason, message=message)


def holds(pod: Object, claims: Collection[str]) -> bool:
    """Return whether a pod of a job or a build mounts any of the claims, and has not ended."""
    if is_over(pod, 0) or HELPER_LABEL in pod["metadata"]["labels"]:
        return False
    return any(claim in claims for claim in claims_of(pod).values())


def node_holding(claims: Collection[str], pods: Iterable[Object]) -> str | None:
    """Return the node of a pod that mounts any of the claims.

    That node may be the only one that can mount them.
    """
    holders = (
        pod["spec"].get("nodeName") for pod in pods if holds(pod, claims) and not is_deleting(pod)
    )
    return next(filter(None, holders), None)
