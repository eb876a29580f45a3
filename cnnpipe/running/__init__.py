"""Blocks of work onto threads, processes or Dask, within the job's limits; progress."""
