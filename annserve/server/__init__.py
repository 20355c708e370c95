"""The HTTP service. `run.serve` is the server; `process.running` starts one as a child process."""
