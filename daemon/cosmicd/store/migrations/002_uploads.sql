-- The size and time of each uploaded file, by name, which tell a job's results from its inputs.
ALTER TABLE workspaces ADD COLUMN uploaded TEXT;
-- An upload is a workspace that no job has claimed yet.
ALTER TABLE workspaces ADD COLUMN claimed INTEGER NOT NULL DEFAULT 1;
CREATE INDEX workspaces_unclaimed ON workspaces (created_at) WHERE NOT claimed;
