"""Bringing a running job's workspace up to date with an upload. The job's own tools do the work."""

import asyncio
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
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.store.store import Store
from cosmicd.streams import processes
from cosmicd.transfer import files, sync_plan
from cosmicd.transfer.contents import Contents, member_of
from cosmicd.transfer.sync_plan import Plan
from cosmicd.transfer.uploads import Uploads

_LOOK, _APPLY = script_text("files/sync_look.sh"), script_text("files/sync_apply.sh")
_SCRIPT_S = 1800
_MOST_OUTPUT_BYTES = 64 << 20
_MOST_TO_FLUSH_SINGLY = 200


@dataclass(frozen=True)
class Synced:
    written: list[str]
    removed: list[str]
    conflicts: list[str]


def _listed(names: Iterable[str]) -> bytes:
    return "".join(f"./{name}\0" for name in names).encode("utf-8", "surrogateescape")


def _found(names: list[str], answers: list[str]) -> FileList:
    if len(answers) != len(names):
        raise Conflict("The job's shell did not say what its files are. Use `cosmicac jobs cp`.")
    return {
        name: Item(said[0], value=said[1:] if said[0] == LINK else said[1:65])
        for name, said in zip(names, answers, strict=True)
        if said
    }


def _tar(plan: Plan, new: FileList, contents: Contents) -> Iterator[bytes]:
    for name, item in new.items():
        yield archive.header(member_of(f"new/{name}", item))
        if item.is_file:
            with contents.open_file(item) as file:
                yield from archive.content(file, item.size, name)
    # Of a new folder, one move brings all that is in it.
    moved = [name for name in new if name.rpartition("/")[0] not in new]
    flushed = [name for name, item in new.items() if item.kind != LINK]
    flushed += {name.rpartition("/")[0] for name in moved}
    lists = {
        "remove": _listed(plan.remove),
        "remove-if-empty": _listed(plan.remove_if_empty),
        "move": _listed(moved),
        "flush": _listed(flushed) if len(flushed) <= _MOST_TO_FLUSH_SINGLY else b"-f\0.\0",
        "complete": b"",
    }
    for name, data in lists.items():
        yield (
            archive.header(member_of(name, Item(FILE, len(data)))) + data + bytes(-len(data) % 512)
        )
    yield archive.END


@dataclass(frozen=True)
class Syncs:
    store: Store
    access: Access
    uploads: Uploads

    async def sync(
        self, container: ContainerRef, upload: str, force: bool, check_folder: bool = False
    ) -> Synced:
        if any(mount.target == WORKSPACE for mount in container.mounts):
            raise Conflict(
                f"{container.name} has a mount as its /workspace. Use `cosmicac jobs cp`."
            )
        owner = container.owner
        async with (
            self.uploads.turns[container.workspace_id],
            self.uploads.contents.kept_whole(owner) as contents,
        ):
            offered = self.uploads.unclaimed(owner, upload).list_id
            if not self.store.is_unclaimed_upload(owner, upload):
                raise NotFound("That upload lacks some of its files. Upload again.")
            try:
                return await self._sync(container, contents, offered, force, check_folder)
            finally:
                self.store.forget_workspace(upload)

    async def _sync(
        self,
        container: ContainerRef,
        contents: Contents,
        offered: str,
        force: bool,
        check_folder: bool,
    ) -> Synced:
        given = await self.uploads.given_if_known(container.workspace_id)
        mounted = tuple(f"{each}/" for each in files.without_mounts_under(container, WORKSPACE)[1])

        def unmounted(found: FileList) -> FileList:
            return {name: i for name, i in found.items() if not f"{name}/".startswith(mounted)}

        def compare() -> tuple[FileList, FileList, list[str]]:
            before, wanted = unmounted(given), unmounted(contents.read_list(offered))
            return before, wanted, sync_plan.to_look_at(before, wanted)

        given, wanted, names = await asyncio.to_thread(compare)
        if check_folder and (lacking := sync_plan.signs_of_another_folder(given, wanted)):
            raise Conflict(
                f"This folder lacks most of what {container.name} was sent, such as "
                f"{lacking[0]!r} and {lacking[1]!r}, and a sync would remove that there. "
                "Sync the project's top folder, or add --force."
            )
        answers = await self._run(container, _LOOK, iter([_listed(names)])) if names else []
        plan = await asyncio.to_thread(
            lambda: sync_plan.plan(given, wanted, _found(names, answers), force)
        )
        # Python and make take a file of the same size and second to be unchanged.
        now = int(time.time())
        new = {
            name: wanted[name]._replace(mtime=max(now, given.get(name, Item(FILE)).mtime + 1))
            for name in plan.write
        }
        if new or plan.remove or plan.remove_if_empty:
            for refused in await self._run(container, _APPLY, _tar(plan, new, contents)):
                if new.pop(refused[2:], None):
                    plan.conflicts.append(refused[2:])

        def record() -> str:
            kept = {name: item for name, item in given.items() if name in wanted}
            kept |= {name: wanted[name] for name in plan.already_there} | new
            return contents.put_list(
                {n: i if i.is_file else i._replace(mtime=0) for n, i in kept.items()}
            )

        list_id, latest = await asyncio.to_thread(record), now + 3600
        self.store.file_lists.set_synced(container.workspace_id, list_id, latest, offered)
        self.uploads.contents.note_list(container.owner, list_id)
        written = [name for name, item in new.items() if item.kind != FOLDER]
        return Synced(written, sorted(set(plan.remove) - new.keys()), sorted(plan.conflicts))

    async def _run(self, container: ContainerRef, script: str, stdin: Iterator[bytes]) -> list[str]:
        """Returns the fields that the script prints."""
        argv = processes.script(script, WORKSPACE, secrets.token_hex(6))
        process = await self.access.exec(container.target, argv)

        async def feed() -> None:
            async for chunk in aio.iterate_in_thread(archive.in_blocks(stdin)):
                await process.write(chunk)
            process.close_stdin()

        try:
            printing = processes.read_all(process, 1, _MOST_OUTPUT_BYTES)
            async with aio.running(feed(), printing, processes.read_all(process, 2)) as tasks:
                _, output, complaint = await aio.within(
                    _SCRIPT_S, "The job's shell", asyncio.gather(*tasks)
                )
            if await process.wait():
                cause = complaint.decode(errors="replace").partition("\n")[0] or "it ended"
                raise Conflict(f"Could not sync to {container.name}: {cause[:300]}.")
        finally:
            process.close()
        return str(output.decode("utf-8", "surrogateescape")).split("\0")[:-1]
