"""Bringing a running job's workspace up to date with an upload. The job's own tools do the work."""

import asyncio
import io
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cosmic.protocol.errors import Conflict, NotFound
from cosmic.transfer import archive
from cosmic.transfer.file_list import FILE, FOLDER, LINK, FileList, Item
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.shell import Shell
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.store.store import Store
from cosmicd.transfer import files, sync_plan
from cosmicd.transfer.contents import Contents, member_of
from cosmicd.transfer.sync_plan import Plan
from cosmicd.transfer.uploads import Uploads

_INSPECT, _APPLY = script_text("files/sync_look.sh"), script_text("files/sync_apply.sh")
_MAX_OUTPUT_BYTES = 64 << 20
_MAX_SINGLE_FLUSHES = 200


@dataclass(frozen=True)
class Synced:
    """The names that a sync wrote, removed, and left alone because the job had changed them."""

    written: list[str]
    removed: list[str]
    conflicts: list[str]


def _encode_names(names: Iterable[str]) -> bytes:
    return "".join(f"./{name}\0" for name in names).encode("utf-8", "surrogateescape")


def _parse_answers(names: list[str], answers: list[str]) -> FileList:
    """Turn the answers of sync_look.sh, one for each name, into a list of the job's files."""
    if len(answers) != len(names):
        raise Conflict("The job's shell did not say what its files are. Use `cosmicac jobs cp`.")
    return {
        name: Item(answer[0], value=answer[1:] if answer[0] == LINK else answer[1:65])
        for name, answer in zip(names, answers, strict=True)
        if answer
    }


def _tar(plan: Plan, new: FileList, contents: Contents) -> Iterator[bytes]:
    """Yield the input of sync_apply.sh: a tar of the new files and of lists that say what to do."""
    yield from archive.pack(archive.moved(contents.members(new), "new", top=""))
    # Moving a new folder also moves everything in it.
    moved = [name for name in new if name.rpartition("/")[0] not in new]
    flushed = [name for name, item in new.items() if item.kind != LINK]
    flushed += {name.rpartition("/")[0] for name in moved}
    lists = {
        "remove": _encode_names(plan.remove),
        "remove-if-empty": _encode_names(plan.remove_if_empty),
        "move": _encode_names(moved),
        "flush": _encode_names(flushed) if len(flushed) <= _MAX_SINGLE_FLUSHES else b"-f\0.\0",
        "complete": b"",
    }
    yield from archive.pack(
        (member_of(name, Item(FILE, len(data))), io.BytesIO(data)) for name, data in lists.items()
    )
    yield archive.END


@dataclass(frozen=True)
class Syncs:
    """Applies uploads to the workspaces of running jobs."""

    store: Store
    access: Access
    uploads: Uploads

    async def sync(
        self,
        container: ContainerRef,
        upload: str,
        force: bool,
        check_folder: bool = False,
        partial: bool = False,
    ) -> Synced:
        """Make the job's workspace match an upload, then forget the upload.

        `force` overwrites files that the job has changed. `check_folder` refuses an upload that
        seems to come from a different folder than the last one. `partial` leaves alone whatever the
        upload does not name.
        """
        if any(mount.target == WORKSPACE for mount in container.mounts):
            raise Conflict(
                f"{container.name} has a mount as its /workspace. Use `cosmicac jobs cp`."
            )
        owner = container.owner
        async with (
            self.uploads.locks[container.workspace_id],
            self.uploads.contents.protected_from_sweep(owner) as contents,
        ):
            offered = self.uploads.unclaimed(owner, upload).list_id
            if not self.store.workspaces.is_unclaimed_upload(owner, upload):
                raise NotFound("That upload lacks some of its files. Upload again.")
            try:
                return await self._sync(container, contents, offered, force, check_folder, partial)
            finally:
                self.store.workspaces.forget(upload)

    async def _sync(
        self,
        container: ContainerRef,
        contents: Contents,
        offered: str,
        force: bool,
        check_folder: bool,
        partial: bool,
    ) -> Synced:
        wanted = await asyncio.to_thread(contents.read_list, offered)
        baseline = await self.uploads.baseline_or_empty(
            container.workspace_id, wanted if partial else None
        )
        mounted = tuple(f"{path}/" for path in files.without_mounts_under(container, WORKSPACE)[1])

        def unmounted(found: FileList) -> FileList:
            return {
                name: item for name, item in found.items() if not f"{name}/".startswith(mounted)
            }

        def compare() -> tuple[FileList, FileList, list[str]]:
            before, after = unmounted(baseline), unmounted(wanted)
            return before, after, sync_plan.names_to_inspect(before, after)

        baseline, wanted, names = await asyncio.to_thread(compare)
        if check_folder and (lacking := sync_plan.signs_of_another_folder(baseline, wanted)):
            raise Conflict(
                f"This folder lacks most of what {container.name} was sent, such as "
                f"{lacking[0]!r} and {lacking[1]!r}, and a sync would remove that there. "
                "Sync the project's top folder, or add --force."
            )
        answers = (
            await self._run(container, _INSPECT, iter([_encode_names(names)])) if names else []
        )
        plan = await asyncio.to_thread(
            lambda: sync_plan.plan(baseline, wanted, _parse_answers(names, answers), force)
        )
        # Python and make treat a file with the same size and mtime as unchanged, so the mtime must
        # advance.
        now = int(time.time())
        new = {
            name: wanted[name].dated(max(now, baseline.get(name, Item(FILE)).mtime + 1))
            for name in plan.write
        }
        if new or plan.remove or plan.remove_if_empty:
            for refused in await self._run(container, _APPLY, _tar(plan, new, contents)):
                if new.pop(refused[2:], None):
                    plan.conflicts.append(refused[2:])

        # The whole list is read only now, so that an edit does not wait for that.
        whole = await self.uploads.baseline_or_empty(container.workspace_id) if partial else {}

        def record() -> str:
            kept = whole | {name: item for name, item in baseline.items() if name in wanted}
            kept |= {name: wanted[name] for name in plan.already_there} | new
            return contents.put_list(
                {name: item if item.is_file else item.dated(0) for name, item in kept.items()}
            )

        list_id, latest = await asyncio.to_thread(record), now + 3600
        self.store.file_lists.set_synced(
            container.workspace_id, list_id, latest, None if partial else offered
        )
        self.uploads.contents.note_list(container.owner, list_id)
        written = [name for name, item in new.items() if item.kind != FOLDER]
        return Synced(written, sorted(set(plan.remove) - new.keys()), sorted(plan.conflicts))

    async def _run(self, container: ContainerRef, script: str, stdin: Iterator[bytes]) -> list[str]:
        """Run a script in the job's workspace, and return the NUL-terminated fields it prints."""
        output = await Shell.in_job(self.access, container.target).run(
            f"sync to {container.name}",
            script,
            WORKSPACE,
            secrets.token_hex(6),
            stdin=aio.iterate_in_thread(archive.in_blocks(stdin)),
            most_bytes=_MAX_OUTPUT_BYTES,
        )
        return output.decode("utf-8", "surrogateescape").split("\0")[:-1]
