import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("fake_node")
from fake_node import FakeNode  # noqa: E402


@pytest.fixture
def node():
    with tempfile.TemporaryDirectory(prefix="gs-") as root:  # Short, as sockets need.
        fake = FakeNode(Path(root))
        yield fake
        for listener in fake.sockets.values():
            listener.close()
