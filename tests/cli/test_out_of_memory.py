"""Status 1 means that a gate or some frames failed. Running out of memory shows neither."""

import pytest

from detcli.cli.main import main

from tests.support import SAMPLES, call
from tests.support.questions import FAST


def exhausted(*_, **__):
    raise MemoryError


@pytest.mark.parametrize(
    ("place", "command"),
    [
        ("detcli.cli.compare.open_results", ["compare", "a", "b"]),
        ("detcli.api.Pipeline.run", ["compare", SAMPLES / "ssd", SAMPLES / "ssd", "--config", FAST]),
        ("detcli.batch.worker.encode_line", ["postprocess", "--config", FAST, "--output", "-", "--engine", "numpy"]),
    ],
)
def test_running_out_of_memory_exits_with_2(monkeypatch, place, command):
    monkeypatch.setattr(place, exhausted)
    assert "not enough memory" in call(*command, status=2).stderr


def test_a_library_that_fails_keeps_its_traceback_and_exits_with_2(monkeypatch, capsys):
    def fail(*_):
        raise ImportError("failed to map segment from shared object")

    monkeypatch.setattr("detcli.cli.compare.open_results", fail)
    monkeypatch.setattr("sys.argv", ["detcli", "compare", "a", "b"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "Traceback" in capsys.readouterr().err
