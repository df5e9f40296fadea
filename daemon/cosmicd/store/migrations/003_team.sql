CREATE TABLE users (
    name TEXT PRIMARY KEY,
    admin INTEGER NOT NULL,
    quota TEXT NOT NULL,
    created_at REAL NOT NULL
);

CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    digest TEXT NOT NULL UNIQUE,
    created_at REAL NOT NULL
);

CREATE TABLE secrets (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    username TEXT, -- set for a registry's password, whose name is the registry
    value TEXT NOT NULL,
    updated_at REAL NOT NULL,
    PRIMARY KEY (owner, name)
);

-- A row for each attempt that ran. It has no foreign key, since it outlives its job.
CREATE TABLE usage (
    job_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    gpu_type TEXT,
    gpu_count INTEGER NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL,
    exit_code INTEGER,
    PRIMARY KEY (job_id, attempt)
);
CREATE INDEX usage_by_end ON usage (ended_at);
INSERT INTO usage
SELECT job_id, number, owner, name, gpu_type, json_array_length(gpus, '$[0]'), started_at,
       attempts.ended_at, attempts.exit_code
FROM attempts JOIN jobs ON job_id = jobs.id WHERE started_at IS NOT NULL;

-- What an admin said on stopping the job or changing its priority.
ALTER TABLE jobs ADD COLUMN remark TEXT;
