"""The records of workspaces. Until a job claims one, it is an upload."""

import json

from cosmicd.model.job import Upload, Uploaded
from cosmicd.store import rows
from cosmicd.store.database import Database


class Workspaces:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, workspace_id: str, owner: str) -> None:
        self._database.write(rows.put_workspace(workspace_id, owner, claimed=False))

    def set_uploaded(self, workspace_id: str, uploaded: Uploaded) -> None:
        query = "UPDATE workspaces SET uploaded = ? WHERE id = ?"
        self._database.write((query, [json.dumps(uploaded), workspace_id]))

    def uploaded(self, workspace_id: str) -> Uploaded:
        results = self._database.read(
            "SELECT uploaded FROM workspaces WHERE id = ?", [workspace_id]
        )
        return dict(json.loads(results[0]["uploaded"] or "{}")) if results else {}

    def has_upload(self, workspace_id: str) -> bool:
        has_files = "(file_list NOT NULL OR uploaded != '{}')"
        query = f"SELECT 1 FROM workspaces WHERE id = ? AND {has_files}"
        return bool(self._database.read(query, [workspace_id]))

    def is_unclaimed_upload(self, owner: str, workspace_id: str) -> bool:
        where = "id = ? AND owner = ? AND NOT claimed AND uploaded IS NOT NULL"
        query = f"SELECT 1 FROM workspaces WHERE {where}"
        return bool(self._database.read(query, [workspace_id, owner]))

    def unclaimed_uploads(self) -> list[Upload]:
        query = "SELECT id, owner, created_at, uploaded NOT NULL FROM workspaces WHERE NOT claimed"
        return [Upload(*row) for row in self._database.read(query)]

    def abandon_upload(self, workspace_id: str) -> bool:
        """Stop any job from claiming an upload. Return False if one has already claimed it."""
        where = "id = ? AND NOT claimed"
        self._database.write(
            (f"UPDATE workspaces SET uploaded = NULL WHERE {where}", [workspace_id])
        )
        return bool(self._database.read(f"SELECT 1 FROM workspaces WHERE {where}", [workspace_id]))

    def forget(self, workspace_id: str) -> None:
        self._database.write(rows.drop_if_unused(workspace_id))

    def job_count(self, workspace_id: str) -> int:
        """Return the number of jobs that use a workspace."""
        query = "SELECT count(*) FROM jobs WHERE workspace_id = ?"
        return int(self._database.read(query, [workspace_id])[0][0])
