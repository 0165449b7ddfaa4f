import os
import subprocess
import sys
from pathlib import Path

TWINS = """
def pytest_collection_modifyitems(items):
    items.append(type(items[0]).from_parent(items[0].parent, name=items[0].name))
"""


def test_a_collected_test_that_never_ran_fails_the_run(tmp_path):
    (tmp_path / "conftest.py").write_text(TWINS)
    (tmp_path / "test_one.py").write_text("def test_one(): pass")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "census", "-p", "xdist", "-n", "1", "--dist", "loadfile"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "1 collected tests never ran: test_one.py::test_one" in done.stdout
