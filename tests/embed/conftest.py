import shutil

import pytest

from tests.support import call
from tests.support.embedded import FACES
from tests.support.toolchains import QUICK


@pytest.fixture(scope="session")
def written_faces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    call("embed", *FACES, "--output", folder)
    QUICK.compile(folder)
    return folder


@pytest.fixture
def faces(written_faces, tmp_path):
    """BlazeFace's folder, with detector.o."""
    return shutil.copytree(written_faces, tmp_path / "faces")
