"""Running compiled programs: binding arrays, pooling buffers, caching code, and the routes as methods."""
