"""SQLite, and the records kept in it."""
