import sys
from pathlib import Path

import pytest

# The benchmarks are not installed with the package.
sys.path.append(str(Path(__file__).parents[2]))


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU; scripts/test-gpu.sh runs these")


@pytest.fixture(params=["medium", pytest.param("gpu", marks=pytest.mark.gpu)])
def target(request):
    """The strict device, and a real one if there is one."""
    from .devices import target_for

    return target_for(request.param)
