"""The benchmark of ingest beside its peers. docs/benchmarks.md has the method."""
