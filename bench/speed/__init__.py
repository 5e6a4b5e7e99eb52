"""The cases, rivals and timers of the speed benchmarks. Each command is a `bench/bench_*.py`."""
