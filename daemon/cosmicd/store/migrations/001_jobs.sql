CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
INSERT INTO settings VALUES ('installation', lower(hex(randomblob(6))));

CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    created_at REAL NOT NULL
);

CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    request_key TEXT,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    spec TEXT NOT NULL,
    container_ids TEXT NOT NULL,
    wish TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    message TEXT,
    exit_code INTEGER,
    created_at REAL NOT NULL,
    queued_at REAL NOT NULL,
    ended_at REAL,
    retries_used INTEGER NOT NULL,
    evicted INTEGER NOT NULL,
    overtaken INTEGER NOT NULL,
    -- The rest repeat what the other columns and the attempts say, for the indexes.
    attempt INTEGER NOT NULL,
    live INTEGER NOT NULL,
    finished_batch INTEGER NOT NULL,
    UNIQUE (owner, name),
    UNIQUE (owner, request_key)
);
CREATE INDEX jobs_live ON jobs (live) WHERE live;
CREATE INDEX jobs_by_end ON jobs (finished_batch, ended_at);
CREATE INDEX jobs_by_workspace ON jobs (workspace_id);

CREATE TABLE attempts (
    job_id TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    gpus TEXT NOT NULL, -- a list of UUIDs for each shard
    gpu_type TEXT,
    created_at REAL NOT NULL,
    started_at REAL,
    ending TEXT,
    ending_at REAL,
    ended_at REAL,
    exit_code INTEGER,
    released INTEGER NOT NULL,
    PRIMARY KEY (job_id, number)
);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    job_id TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    at REAL NOT NULL,
    attempt INTEGER NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    message TEXT
);
CREATE INDEX events_by_job ON events (job_id);
