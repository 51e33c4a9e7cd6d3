"""Work that starts by the clock: cron jobs and heartbeats."""
