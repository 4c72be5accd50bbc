from tests.e2e.conftest import gpu, runner  # noqa: F401
