"""Batches that are cut into shards, which run on Dask's workers when there are any.

In one of the service's workers, `batches` cuts a call into `shards`, has `dispatch` submit them, and joins the results.
On a Dask worker, `remote` hands each shard to a child process that it can kill. Only those last two import Dask.
"""
