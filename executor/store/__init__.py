"""The session log in SQLite, and the reader of the format before it."""
