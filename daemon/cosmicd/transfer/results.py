"""The results that a batch job leaves."""

import tarfile
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from typing import IO

from cosmic.protocol.limits import NEVER_SENT
from cosmic.protocol.states import Status
from cosmic.transfer import archive
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE
from cosmicd.model.job import Job
from cosmicd.transfer import files
from cosmicd.transfer.uploads import Uploads


async def results(
    uploads: Uploads,
    backend: Backend,
    job: Job,
    container: ContainerRef,
    folders: Sequence[str] = (OUTPUT_DIR, WORKSPACE),
) -> AsyncGenerator[bytes, None]:
    """Yield a tar of a job's results: its output folder, and the files it made in /workspace.

    Both go at the top of the tar. Mounts, virtual environments and the names that are never
    uploaded (`NEVER_SENT`) are left out.
    """
    if not has_own_workspace(job, container) or not uploads.is_filled(job.workspace_id):
        folders = [folder for folder in folders if folder != WORKSPACE]
    left_out: set[str] = set()
    for folder in folders:
        container, mounted = files.without_mounts_under(container, folder)
        left_out |= {f"{folder}/{name}" for name in mounted}
    if WORKSPACE in folders:
        markers = await backend.storage.find_files(container, [WORKSPACE], "pyvenv.cfg")
        left_out |= {marker.rpartition("/")[0] for marker in markers} - {WORKSPACE}
        if tree := uploads.frozen.tree_of(job.workspace_id):
            left_out |= {f"{WORKSPACE}/{venv}" for venv in tree.virtual_environments}
    selection = _ResultSelector(await uploads.fingerprints(job.workspace_id), left_out)
    for folder in folders:
        needless = [path[len(folder) + 1 :] for path in left_out if path.startswith(f"{folder}/")]
        if folder == WORKSPACE and (changes := backend.freezer.changes_of(container)):
            tar = backend.storage.read_archive(changes, folder)
        else:
            running = job.status is Status.RUNNING
            _, tar = await files.send(backend, container, running, folder, needless)
        async with files.reading(tar) as reader:
            chosen = archive.in_blocks(selection.choose(folder, reader))
            async for chunk in aio.iterate_in_thread(chosen):
                yield chunk
    yield archive.END


def has_own_workspace(job: Job, container: ContainerRef) -> bool:
    """Return whether the job's /workspace is its own, and not a mount or another job's.

    Results in a host folder or in another job's workspace are already where the user wants them.
    """
    is_mounted = any(mount.target == WORKSPACE for mount in container.mounts)
    return not (job.spec.shares_workspace or is_mounted)


class _ResultSelector:
    """Chooses the files that count as results, and gives them names that do not collide."""

    def __init__(self, uploaded: Mapping[str, str], left_out: set[str]) -> None:
        self._left_out = tuple(f"{path}/" for path in left_out)
        self._uploaded = uploaded
        self._is_folder: dict[str, bool] = {}
        """Whether each name taken by the output and checkpoint folders is a folder."""

    def choose(self, folder: str, reader: archive.ChunkReader) -> Iterator[bytes]:
        """Yield the results in a tar of `folder`, as tar members under their new names."""
        depth = None
        sent: dict[str, str] = {}
        for member, data in archive.members(reader):
            parts = archive.parts_of(member.name)
            depth = len(parts) if depth is None else depth
            name = self._name_for(folder, parts[depth:], member)
            if name and (not member.islnk() or member.linkname in sent):
                sent[member.name] = name
                yield from _renamed(member, data, name, sent)
        reader.read_to_end()

    def _name_for(self, folder: str, parts: list[str], member: tarfile.TarInfo) -> str | None:
        """Return a member's name in the results, or None to leave it out."""
        name = "/".join(parts)
        # An overlay mount records each removed file as a device.
        if member.isdev() or f"{folder}/{name}/".startswith(self._left_out):
            return None
        if folder == OUTPUT_DIR:
            self._is_folder[name] = member.isdir()
            return name
        if folder == CHECKPOINT_DIR:
            # Hidden names there are locks and files that are still being written.
            if not parts or parts[0].startswith(".") or member.isdir():
                return None
            parts = ["checkpoints", *parts]
        elif (
            member.isdir()
            or not NEVER_SENT.isdisjoint(parts)
            or self._uploaded.get(name) == files.fingerprint(member)
        ):
            return None
        name, folders = "/".join(parts), ["/".join(parts[:end]) for end in range(1, len(parts))]
        if name in self._is_folder or not all(
            self._is_folder.get(parent, True) for parent in folders
        ):
            return f"workspace/{name}" if folder == WORKSPACE else f"cosmic/{name}"
        if folder == CHECKPOINT_DIR:
            self._is_folder |= {**dict.fromkeys(folders, True), name: False}
        return name


def _renamed(
    member: tarfile.TarInfo, data: IO[bytes] | None, name: str, sent: dict[str, str]
) -> Iterator[bytes]:
    copy = tarfile.TarInfo(name)
    # Uploaded files are writable by every user in the job, but should not be on the user's machine.
    copy.mode, copy.mtime = member.mode & ~0o022, max(0, int(member.mtime))
    if data:
        copy.size = member.size
    else:
        copy.type = member.type
        copy.linkname = sent[member.linkname] if member.islnk() else member.linkname
    yield archive.header(copy)
    if data:
        yield from archive.content(data, copy.size, name)
