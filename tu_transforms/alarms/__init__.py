"""Do we page? From windows to alarms and their alerts."""
