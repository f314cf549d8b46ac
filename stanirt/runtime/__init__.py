"""Worker processes, threads, deadlines and the machine's resource limits."""
