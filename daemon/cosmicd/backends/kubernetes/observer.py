"""From the watched pods to observations, and the background tasks that their states call for."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from cosmic.protocol.errors import CosmicError, NotFound
from cosmic.protocol.states import Reason
from cosmic.rules.units import format_duration
from cosmicd import aio
from cosmicd.backends.cluster.containers import installing_on
from cosmicd.backends.cluster.shell import ScriptFailed
from cosmicd.backends.kubernetes import states
from cosmicd.backends.kubernetes.api.connection import Api, Object
from cosmicd.backends.kubernetes.api.nodes import Nodes
from cosmicd.backends.kubernetes.api.pods import Pods
from cosmicd.backends.kubernetes.follower import Follower, copy_log
from cosmicd.backends.kubernetes.manifests import FINALIZER, LAYERS_ANNOTATION, Manifests
from cosmicd.backends.kubernetes.outcomes import Outcomes
from cosmicd.backends.kubernetes.rootfs import disks
from cosmicd.backends.kubernetes.rootfs.deliveries import Deliveries
from cosmicd.backends.kubernetes.storage.staging import Staging
from cosmicd.backends.kubernetes.storage.volumes import Volumes
from cosmicd.failures import report
from cosmicd.guest.scripts import script_text
from cosmicd.model.config.backend_options import KubernetesOptions
from cosmicd.model.observation import Observation, Phase, Target

_HAS_CHECKPOINT = 45
_REST_OF_LOG = script_text("kubernetes/rest_of_log.sh")
_RETRY_S = 2


class Observer:
    def __init__(
        self,
        api: Api,
        pods: Pods,
        nodes: Nodes,
        manifests: Manifests,
        volumes: Volumes,
        outcomes: Outcomes,
        staging: Staging,
        deliveries: Deliveries,
        options: KubernetesOptions,
    ) -> None:
        self.followers: dict[Target, Follower] = {}
        self._api = api
        self._pods = pods
        self._nodes = nodes
        self._manifests = manifests
        self._volumes = volumes
        self._outcomes = outcomes
        self._staging = staging
        self._deliveries = deliveries
        self._undelivered: dict[Target, str | None] = {}
        """For each pod whose layers have been brought, None, or else why they could not be."""
        self._gang_timeout_s = options.gang_timeout
        self._save_every_s = options.save_disk_every
        self._tasks: set[tuple[str, Target]] = set()

    async def observe(self, targets: Sequence[Target]) -> dict[Target, Observation]:
        pods, attempts = await self._pods.now(), defaultdict(list)
        for target in targets:
            attempts[target.job_id].append(target)
        seen = {}
        for shards in attempts.values():
            found = [pods.get(self._manifests.pod_name(target)) for target in shards]
            self._start_together(shards)
            incomplete = self._gang_timed_out(found)
            for target, pod in zip(shards, found, strict=True):
                seen[target] = self._look_at(target, pod, shared=len(shards) > 1)
                if incomplete and seen[target].phase is Phase.PENDING:
                    seen[target] = incomplete
        return seen

    def _look_at(self, target: Target, pod: Object | None, shared: bool) -> Observation:
        now, follower = time.time(), self.followers.get(target)
        if ended := self._outcomes.get(target):
            if pod:
                self._in_background("drop", target, lambda: self.drop(target))
            return ended
        if pod is None and not self._outcomes.log(target).exists():
            return Observation(Phase.UNSTARTED)
        self._outcomes.note_created(target)
        if pod is None or states.is_over(pod, now):
            self._in_background("collect", target, lambda: self._collect(target))
            return Observation(Phase.PENDING, message="Fetching the last of its output")
        if failure := states.start_failure(pod, now):
            return Observation(Phase.PENDING, reason=failure[0], message=failure[1], give_up=True)
        # The status can go on saying so after the job has begun, and its upload has been removed.
        begun = follower and follower.started_at
        if not begun and "running" in states.container_state(pod, "initContainerStatuses"):
            self._in_background("upload", target, lambda: self._deliver(target, pod))
        # The kubelet reports a start up to a second late, so the follower does not wait for that.
        if follower is None and "nodeName" in pod["spec"]:
            name, file = pod["metadata"]["name"], self._outcomes.log(target)
            self.followers[target] = Follower(
                self._api, name, file, self._save_every_s, self._pods.changed
            )
        elif follower and not follower.ready and "running" in states.container_state(pod):
            follower.hurry()
        if not (follower and follower.ready):
            return states.waiting(pod, now, shared)
        if not follower.started_at:
            return self._awaiting_layers(target, pod) or self._preparing(pod, follower, shared)
        if self._staging.waiting_for(self._manifests.volume_of(pod, target)):
            self._in_background("upload", target, lambda: self._remove_upload(target, pod))
        reason, message = states.disruption(pod) or (None, None)
        return Observation(
            Phase.RUNNING,
            reason=reason,
            message=message,
            started_at=follower.started_at,
            gpu_type=self._nodes.type_held_by(pod),
            image_id=states.image_id(pod),
            command_exit=follower.command_exit,
            uses_checkpoints=follower.uses_checkpoints,
            calls_daemon=follower.calls_daemon,
            notice=follower.disk.warning if follower.disk else None,
        )

    def _awaiting_layers(self, target: Target, pod: Object) -> Observation | None:
        async def bring() -> None:
            try:
                await self._deliveries.bring(pod["metadata"]["name"], wanted)
                self._undelivered[target] = None
            except ScriptFailed as error:
                self._undelivered[target] = f"{error} Check the room on its node, or storage_size."

        wanted = pod["metadata"].get("annotations", {}).get(LAYERS_ANNOTATION, "").split()
        if wanted and target not in self._undelivered:
            self._in_background("delivery", target, bring)
            message = f"Bringing its environment to {pod['spec']['nodeName']}"
            return Observation(Phase.PENDING, message=message)
        if why := self._undelivered.get(target):
            return Observation(Phase.PENDING, reason=Reason.START_FAILED, message=why, give_up=True)
        return None

    def _preparing(self, pod: Object, follower: Follower, shared: bool) -> Observation:
        """Its container runs, and its command has yet to."""
        node, doing = pod["spec"]["nodeName"], "Starting its command"
        if states.is_given(pod, disks.KEEPER) and not follower.disk:
            doing = "Preparing its disk"
        elif shared and not follower.may_go:
            doing = "Waiting for its other shards"
        elif states.is_given(pod, "requirements.txt"):
            return installing_on(node)
        elif states.is_given(pod, "layers.sh"):
            doing = "Unpacking its environment"
        return Observation(Phase.PENDING, message=f"{doing} on {node}")

    def _start_together(self, shards: list[Target]) -> None:
        """Shards begin once all are up."""
        if len(shards) < 2:
            return
        followers = [self.followers.get(target) for target in shards]
        if all(each and each.ready for each in followers) or any(
            each and each.started_at for each in followers
        ):
            for follower in filter(None, followers):
                follower.let_go()

    def _gang_timed_out(self, pods: list[Object | None]) -> Observation | None:
        """Shards give their nodes back if the rest get none in time.

        They then stay away for as long, or they would only take the same nodes again.
        """
        placed = [pod for pod in pods if pod and "nodeName" in pod["spec"]]
        times = (states.condition(pod, "PodScheduled").get("lastTransitionTime") for pod in placed)
        since = min(filter(None, map(states.moment, times)), default=time.time())
        if all(pods) and len(placed) < len(pods) and time.time() > since + self._gang_timeout_s:
            message = (
                f"Only {len(placed)} of its {len(pods)} shards found a node within "
                f"{format_duration(self._gang_timeout_s)}, so it gave those back."
            )
            return Observation(
                Phase.PENDING,
                reason=Reason.RESOURCES,
                message=message,
                give_up=True,
                retry_after_s=self._gang_timeout_s,
            )
        return None

    def _in_background(
        self, kind: str, target: Target, work: Callable[[], Awaitable[object]]
    ) -> None:
        """One that fails is asked for again by a later look."""

        async def run() -> None:
            try:
                await work()
            except Exception as error:
                report(f"The {kind} of job {target.job_id}", error)
                await asyncio.sleep(_RETRY_S)
            finally:
                self._tasks.discard((kind, target))
                if kind in ("collect", "delivery"):
                    self._pods.changed()

        if (kind, target) not in self._tasks:
            self._tasks.add((kind, target))
            aio.spawn(run())

    async def _deliver(self, target: Target, pod: Object) -> None:
        await self._volumes.deliver(pod["metadata"]["name"], self._manifests.volume_of(pod, target))
        await asyncio.sleep(_RETRY_S)  # its status says for a moment yet that it waits

    async def _remove_upload(self, target: Target, pod: Object) -> None:
        if "initContainers" in pod["spec"]:
            await asyncio.to_thread(self._staging.clear, self._manifests.volume_of(pod, target))

    async def _collect(self, target: Target) -> None:
        """An end is reported only with the whole log here, and is stored before the pod goes."""
        # The list that lacks it may have been made just before it was.
        pod = await self._api.get("pods", self._manifests.pod_name(target))
        if pod and not states.is_over(pod, time.time()):
            self._pods.note(pod)
            return
        if follower := self.followers.pop(target, None):
            await follower.end()
        last_heard = follower.disk if follower else None
        reason, message = states.DELETED
        seen = Observation(Phase.ENDED, reason=reason, message=message)
        if pod:
            seen = replace(states.outcome(pod, time.time()), gpu_type=self._nodes.type_held_by(pod))
            size, ran = (
                states.logged_bytes(pod),
                seen.started_at or (follower and follower.started_at),
            )
            short = size is not None and size > self._outcomes.log(target).stat().st_size
            if short or (size is None and ran):
                seen = await self._with_rest_of_log(target, pod, seen)
            if seen.started_at:
                await self._remove_upload(target, pod)
            if (
                ran
                and states.is_given(pod, disks.KEEPER)
                and seen.reason is not Reason.START_FAILED
            ):
                ended_at = seen.ended_at or time.time()
                at_end = disks.DiskState.read(states.record_of(pod).encode(), ended_at)
                seen = replace(seen, notice=disks.loss(last_heard, at_end, ended_at))
        elif last_heard:
            seen = replace(seen, notice=disks.loss(last_heard, None, time.time()))
        await asyncio.to_thread(self._outcomes.put, target, seen)
        await self.drop(target)

    async def _with_rest_of_log(
        self, target: Target, pod: Object, seen: Observation
    ) -> Observation:
        file, name = self._outcomes.log(target), f"{target.attempt}.{target.shard}"
        volume = self._manifests.volume_of(pod, target)
        try:
            async with self._volumes.run(
                volume, _REST_OF_LOG, name, str(file.stat().st_size)
            ) as rest:
                await copy_log(rest, file)
                return replace(seen, has_checkpoint=await rest.wait() == _HAS_CHECKPOINT)
        except CosmicError as error:
            await self._pods.now()  # after an outage it is tried again
            with suppress(OSError), file.open("a") as end:
                if not isinstance(error, NotFound):
                    end.write(f"\ncosmicac: the end of this output could not be fetched. {error}\n")
        return seen

    async def drop(self, target: Target) -> None:
        self._undelivered.pop(target, None)
        name = self._manifests.pod_name(target)
        patch = {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
        if await self._api.call("PATCH", self._api.path("pods", name), patch, harmless=404):
            await self._api.delete("pods", name, gracePeriodSeconds=0)
