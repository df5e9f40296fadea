-- Whether an attempt that has ended had begun its command. An imported one ends as it is created.
ALTER TABLE jobs ADD COLUMN has_run INTEGER NOT NULL DEFAULT 0;
UPDATE jobs SET has_run = 1 WHERE id IN (
    SELECT job_id FROM attempts
    WHERE ended_at NOT NULL AND (started_at NOT NULL OR ended_at = created_at)
);
-- Whether it has been seen to use its checkpoint folder.
ALTER TABLE jobs ADD COLUMN uses_checkpoints INTEGER NOT NULL DEFAULT 0;
-- The name that it began to run under, if a newer job has taken that since.
ALTER TABLE jobs ADD COLUMN former_name TEXT;
-- An image is kept for as long as a job names it here.
CREATE INDEX jobs_by_image ON jobs (json_extract(spec, '$.image_id'))
WHERE json_extract(spec, '$.image_id') IS NOT NULL;
DROP INDEX jobs_by_source;
-- A sync did not note its commit, so those files may not be the ones of the job's.
UPDATE jobs SET spec = json_set(spec, '$.dirty', json('true'))
WHERE json_extract(spec, '$.commit') IS NOT NULL
AND workspace_id IN (SELECT id FROM workspaces WHERE synced_list NOT NULL);

-- The name of the frozen tree, among its owner's, that a workspace begins as. The files of its
-- `file_list`, if it has one too, lie over that.
ALTER TABLE workspaces ADD COLUMN frozen TEXT;
CREATE INDEX workspaces_by_frozen ON workspaces (owner, frozen) WHERE frozen IS NOT NULL;
