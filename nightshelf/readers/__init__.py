"""File formats, columns, ids, timestamps and the log's profile. No module here needs a JVM."""
