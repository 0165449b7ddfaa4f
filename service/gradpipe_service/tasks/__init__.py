"""The parts of the routes that run in a worker: everything whose cost grows with the request."""
