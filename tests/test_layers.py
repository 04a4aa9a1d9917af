"""A module imports only from its own part of the package and from the parts above it."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from detcli.native import kernels

from tests.support import ROOT, SAMPLES

LAYERS = [
    *("errors", "limits", "inputs", "verdict", "samples"),
    *("config", "presets", "native", "core", "ops", "matching", "files", "readers", "frames", "writers", "drawing"),
    *("api", "batch", "embed", "importers", "models", "analysis", "guess", "run", "cli", "__main__"),
]


GUESS_LAYERS = [
    *("numbers", "known", "penalties", "thresholds", "facts"),
    *("tensors", "boxes", "checks", "search", "reference", "doctor", "init", "inspect"),
]


def imports_of(source, module):
    """Imports inside functions, and those for type checkers, count too."""
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            imported += [f"{origin}.{alias.name}" for alias in node.names]
    return imported


def layer_faults(source, module):
    """Return what a module must not import."""
    own, imported = module.split(".")[1], imports_of(source, module)
    allowed = {*LAYERS[: LAYERS.index(own) + 1], "__version__"}
    # The package's own public names lead to every layer, so only its version may be taken from it.
    return [name for name in imported if name.split(".")[0] == "detcli" and [*name.split("."), ""][1] not in allowed]


def test_the_layers_are_in_order():
    faults = {}
    for path in sorted((ROOT / "detcli").rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        if module != "detcli.__init__":
            assert module.split(".")[1] in LAYERS, f"{module} is in no layer"
            faults[module] = layer_faults(path.read_text(encoding="utf-8"), module)
    assert {module: names for module, names in faults.items() if names} == {}


def test_the_parts_of_guess_are_in_order():
    for path in sorted((ROOT / "detcli" / "guess").rglob("[!_]*.py")):
        parts = path.relative_to(ROOT).with_suffix("").parts
        imported = imports_of(path.read_text(encoding="utf-8"), ".".join(parts))
        used = {name.split(".")[2] for name in imported if name.startswith("detcli.guess.")}
        assert used <= set(GUESS_LAYERS[: GUESS_LAYERS.index(parts[2]) + 1]), path


@pytest.mark.parametrize(
    "source",
    [
        "import detcli.cli.main",
        "from detcli import api",
        "from detcli import Postprocessor",
        "from ..writers import files",
        "def late():\n    from detcli.batch.job import Job",
    ],
)
def test_an_import_from_below_is_found(source):
    assert len(layer_faults(f"from detcli.core import boxes\n{source}", "detcli.frames.inventory")) == 1


@pytest.mark.skipif(kernels is None, reason="the native engine was not built")
def test_a_plain_run_imports_nothing_that_it_does_not_use(tmp_path):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from detcli.cli.main import main; main()"
    arguments = ["postprocess", "-c", "ssd-mobilenet-v1", SAMPLES / "ssd", "-o", tmp_path, "--quiet"]
    loaded = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True)
    unused = {
        "PIL",
        "rich",
        "detcli.core.engine",
        "detcli.frames.merging",
        "detcli.guess.search",
        "detcli.analysis",
    }
    assert "detcli.batch.worker" in loaded.stdout.split()
    assert unused.intersection(loaded.stdout.split()) == set()
