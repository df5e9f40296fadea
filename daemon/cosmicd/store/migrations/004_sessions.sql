-- Browsers that are signed in. One that came with a key ends with that key.
CREATE TABLE sessions (
    digest TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    key_id TEXT REFERENCES keys ON DELETE CASCADE,
    expires_at REAL NOT NULL
);
