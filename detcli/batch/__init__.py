"""Many frames: threads, resuming, shards and Dask."""
