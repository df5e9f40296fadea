"""Removing an upload that made no job."""

from cosmicd.backends.interface import Backend
from cosmicd.store.store import Store


async def remove_upload(store: Store, backend: Backend, workspace_id: str) -> bool:
    """Remove an upload and its files. Returns False, and leaves it, if a job has claimed it."""
    if not store.workspaces.abandon_upload(workspace_id):
        return False
    if store.file_lists.is_filled(workspace_id) or not store.file_lists.of(workspace_id):
        # An unfinished import is stored under the id of the job that it was to become.
        await backend.containers.remove(workspace_id)
        await backend.storage.remove_workspace(workspace_id)
    store.workspaces.forget(workspace_id)
    return True
