import contextlib
import os

import pytest

pytest.register_assert_rewrite("harness")
from harness import Agent  # noqa: E402


def pytest_collection_modifyitems(items):
    if os.path.exists("/dev/nvidiactl"):
        return
    for item in items:
        if item.get_closest_marker("real_gpu"):
            item.add_marker(pytest.mark.skip(reason="there is no NVIDIA GPU (/dev/nvidiactl)"))


@pytest.fixture
def start_agent():
    """Starts agents with the given flags, and stops them and their tenants after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Agent(*flags, **options))
