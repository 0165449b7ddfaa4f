"""What `/metrics` reports, beside the process's own memory, time and descriptors."""

from prometheus_client import Counter, Gauge, Histogram

SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)

REQUESTS = Counter("gradpipe_requests", "Requests answered.", ["operation", "status"])
REQUEST_SECONDS = Histogram("gradpipe_request_seconds", "Time to answer.", ["operation"], buckets=SECONDS)
COMPILES = Counter("gradpipe_compiles", "Compiles done; concurrent requests share one.", ["cached"])
BUILDS = Counter("gradpipe_builds", "Programs compiled because a call needed them.")
WORKER_RESTARTS = Counter("gradpipe_worker_restarts", "Workers replaced.", ["reason"])
WORKERS = Gauge("gradpipe_workers", "Workers kept running.")
IDLE_WORKERS = Gauge("gradpipe_idle_workers", "Workers waiting for a request.")
QUEUED_RUNS = Gauge("gradpipe_queued_runs", "Requests waiting for a worker.")
COMPILING = Gauge("gradpipe_compiling", "Compiles that are running or waiting.")
CONNECTIONS = Gauge("gradpipe_connections", "Open connections.")
RUNNING_JOBS = Gauge("gradpipe_running_jobs", "Jobs that this replica runs.")
QUEUED_JOBS = Gauge("gradpipe_queued_jobs", "Jobs in the store that wait for any replica.")
IN_FLIGHT_BYTES = Gauge("gradpipe_in_flight_bytes", "Bodies being received, run or sent.")
STORE_BYTES = Gauge("gradpipe_store_bytes", "What counts against the quota of the asking key's space.")
