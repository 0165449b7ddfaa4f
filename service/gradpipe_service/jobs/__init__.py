"""Fits that outlive their request, their worker and their replica.

`record` is a job's state and the moves between states, and `store.jobs` makes each move atomic. A replica's `runner`
claims queued jobs and runs each as an `attempt`, and its `patrol` puts the jobs of dead replicas back in the queue.
"""
