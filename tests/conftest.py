import os
import tempfile

from hypothesis import HealthCheck, settings

pytest_plugins = ["census"]

# Set before gradpipe is imported, so that no test reads or fills the user's own folders.
SCRATCH = tempfile.TemporaryDirectory(prefix="gradpipe-tests-")
os.environ["GRADPIPE_CACHE_DIR"] = f"{SCRATCH.name}/cache"
os.environ["GRADPIPE_STORE"] = f"{SCRATCH.name}/store"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fresh", settings.get_profile("seeded"), derandomize=False)
settings.load_profile("seeded")
