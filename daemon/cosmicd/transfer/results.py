"""The results that a batch job leaves."""

import posixpath
import tarfile
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial

from cosmic.protocol.limits import NEVER_SENT
from cosmic.protocol.states import Status
from cosmic.transfer import archive, changing_files
from cosmicd import tar_streams
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE
from cosmicd.model.job import Job
from cosmicd.transfer import downloads, files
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
        may_skip = [path[len(folder) + 1 :] for path in left_out if path.startswith(f"{folder}/")]
        changes = backend.freezer.changes_of(container) if folder == WORKSPACE else None
        for choose in (selection.choose, selection.choose_hard_links):
            running = job.status is Status.RUNNING
            _, tar = await downloads.download(
                backend, container, running, folder, may_skip, changes
            )
            async with aclosing(tar_streams.with_members(tar, partial(choose, folder))) as chunks:
                async for chunk in chunks:
                    yield chunk
            if not selection.hard_links:
                break
    links = selection.symbolic_links(has_output=OUTPUT_DIR in folders)
    yield b"".join(map(archive.header, links)) + archive.END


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
        self.hard_links: dict[str, list[str]] = {}
        """The results that are hard links to a file that is not a result, by that file's name."""
        self._names: dict[str, str] = {}
        """The name of each result, and of its folders, by the path in the job."""
        self._links: list[tuple[tarfile.TarInfo, str]] = []
        """Each symbolic link among the results, with the path that it leads to in the job."""

    def choose(self, folder: str, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        """Yield the results among the members of `folder`, under their new names."""
        sent: dict[str, str] = {}
        fingerprints: dict[str, str] = {}
        for member, data in found:
            original = member.linkname if member.islnk() else member.name
            if not member.islnk():
                fingerprints[original] = files.fingerprint(member)
            name = sent.get(member.name)
            if not (name or changing_files.is_withdrawal(member)):
                name = self._name_for(folder, member, fingerprints.get(original))
            if name and member.islnk() and original not in sent:
                self.hard_links.setdefault(original, []).append(name)
            elif name:
                sent[member.name] = name
                path = posixpath.join(posixpath.dirname(folder), posixpath.normpath(member.name))
                self._note(path, name)
                if member.issym():
                    target = posixpath.join(posixpath.dirname(path), member.linkname)
                    self._links.append((_as_result(member, name, {}), posixpath.normpath(target)))
                else:
                    yield _as_result(member, name, sent), data

    def _note(self, path: str, name: str) -> None:
        while name and path not in self._names:
            self._names[path] = name
            path, name = posixpath.dirname(path), posixpath.dirname(name)

    def symbolic_links(self, has_output: bool) -> Iterator[tarfile.TarInfo]:
        """Yield the links. They come last, since one may lead to a result of a later folder.

        Without the output, names are not final. A link then has its target's path in the job.
        """
        for link, target in self._links:
            if target in self._names and not has_output:
                link.linkname = target
            elif target in self._names:
                link.linkname = posixpath.relpath(
                    f"/{self._names[target]}", f"/{posixpath.dirname(link.name)}"
                )
            yield link

    def choose_hard_links(
        self, folder: str, found: Iterable[archive.Member]
    ) -> Iterator[archive.Member]:
        """Yield the results in `hard_links`, from a second reading of the folder.

        A tar has a file's content only under the first of its names, which `choose` had skipped.
        """
        for member, data in found:
            first, *others = self.hard_links.get(member.name) or [""]
            if first:
                yield _as_result(member, first, {}), data
            for name in others:
                link = tarfile.TarInfo(name)
                link.type, link.linkname = tarfile.LNKTYPE, first
                yield link, None
        self.hard_links.clear()

    def _name_for(
        self, folder: str, member: tarfile.TarInfo, fingerprint: str | None
    ) -> str | None:
        """Return a member's name in the results, or None to leave it out."""
        name = "/".join(parts := archive.parts_of(member.name)[1:])
        if f"{folder}/{name}/".startswith(self._left_out):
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
            or self._uploaded.get(name) == fingerprint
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


def _as_result(member: tarfile.TarInfo, name: str, sent: Mapping[str, str]) -> tarfile.TarInfo:
    """Return a member's header under its name in the results."""
    copy = files.plain_copy(member)
    # Uploaded files are writable by every user in the job, but should not be on the user's machine.
    copy.name, copy.mode = name, copy.mode & ~0o022
    if member.isdir():
        copy.mode |= 0o700  # the client moves the files out of it
    if member.islnk():
        copy.linkname = sent[member.linkname]
    return copy
