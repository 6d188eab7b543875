"""Shows what runs: reports, the profiler, the search for NaNs, and the log."""
