"""The two stages chained in one process, for recordings, the demo and the benchmarks."""
