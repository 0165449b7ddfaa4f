"""A pytest plugin that fails a run in which a collected test never ran, as when xdist takes several for one."""

from collections import Counter

import pytest


class Census:
    def __init__(self):
        self.collected, self.ran = Counter(), Counter()

    def pytest_collection_finish(self, session):
        self.collected = Counter(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids):
        self.collected = Counter(ids)

    def pytest_runtest_logfinish(self, nodeid):
        self.ran[nodeid] += 1

    def pytest_sessionfinish(self, session):
        if session.exitstatus == pytest.ExitCode.OK and (missed := self.collected - self.ran):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            terminal = session.config.get_terminal_writer()
            terminal.line(f"\n{missed.total()} collected tests never ran: {', '.join(missed)}", red=True)


def pytest_configure(config):
    runs_only_a_share = hasattr(config, "workerinput")
    if not (runs_only_a_share or config.option.collectonly):
        config.pluginmanager.register(Census())
