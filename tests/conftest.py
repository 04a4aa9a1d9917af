import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse="UNDER_WINE" in os.environ)
def _without_litert(monkeypatch):
    """LiteRT's own library crashes under Wine 8, so a test skips where it would run a .tflite model."""
    first_step = "ai_edge_litert.interpreter.Interpreter.allocate_tensors"
    monkeypatch.setattr(first_step, lambda _: pytest.skip("LiteRT crashes under Wine"))
