"""What people are told when an optional package is missing."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from detcli.errors import DetcliError, import_extra

from tests.support import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


def needs(extra, system):
    for each in map(Requirement, EXTRAS[extra]):
        if each.name == "detcli":
            yield from (need for inner in each.extras for need in needs(inner, system))
        elif not each.marker or each.marker.evaluate(system):
            each.marker = None
            yield f'"{each}"'


def refusal(monkeypatch, module, extra, platform, machine, version):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, None)
        patch.setattr("platform.machine", lambda: machine)
        patch.setattr(sys, "platform", platform)
        patch.setattr(sys, "version_info", (3, version))
        with pytest.raises(DetcliError) as caught:
            import_extra(module, extra)
    return caught.value


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"dev"}))
@pytest.mark.parametrize("version", [13, 14])
@pytest.mark.parametrize(("platform", "machine"), [("linux", "x86_64"), ("darwin", "arm64"), ("darwin", "x86_64")])
def test_the_hint_names_what_the_extra_installs_on_that_system(monkeypatch, extra, platform, machine, version):
    hint = refusal(monkeypatch, "absent", extra, platform, machine, version).hint
    system = {"sys_platform": platform, "platform_machine": machine, "python_version": f"3.{version}"}
    assert sorted(hint.partition(" -m pip install ")[2].split()) == sorted(needs(extra, system))


@pytest.mark.parametrize(
    ("module", "version", "model"), [("ai_edge_litert.interpreter", 11, ".tflite"), ("onnxruntime", 14, ".onnx")]
)
def test_an_intel_mac_is_not_told_to_install_what_it_cannot(monkeypatch, module, version, model):
    error = refusal(monkeypatch, module, "run", "darwin", "x86_64", version)
    assert model in error.message
    assert "Intel Macs" in error.message
    assert "pip" not in error.hint
