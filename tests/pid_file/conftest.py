import pytest


@pytest.fixture
def path(tmp_path):
    """The path of a PID file, in an empty folder."""
    (tmp_path / "run").mkdir()
    return tmp_path / "run" / "gateway.pid"
