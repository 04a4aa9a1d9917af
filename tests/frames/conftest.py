import pytest

from tests.support.batches import write_config


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_toy_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config()
