"""Files on any file system, locks, and the versions of stored formats."""
