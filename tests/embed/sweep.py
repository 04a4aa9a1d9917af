"""Every preset, every NPU form and many random models, built on this machine: `make test-embed`."""

import os
import runpy
from itertools import cycle

import pytest

import detcli
from detcli.config.loading import preset_names

from tests.support import ROOT, needs_cases
from tests.support.cases import FORMS, make_form
from tests.support.embedded import embed, embed_example, embed_random
from tests.support.stated import STATED
from tests.support.toolchains import SANITIZED, Toolchain

PLANTERS = runpy.run_path(str(ROOT / "tests" / "presets" / "test_planted.py"))["PLANTERS"]
MODELS = int(os.environ.get("MODELS") or 60)  # the seeds that test_parity.py counts through

# Each detector is built with the next of each list.
SANITIZED_PATHS = [SANITIZED.plus(flags) for flags in ("-DDETCLI_PLAIN", "-march=native", "")]
OPTIMISED = [Toolchain(cc, f"{level} -march=native") for level in ("-O2", "-O3") for cc in ("gcc", "clang")]


def with_toolchains(name, values):
    ways = zip(cycle(SANITIZED_PATHS), cycle(OPTIMISED))
    return pytest.mark.parametrize((name, "toolchains"), list(zip(values, ways, strict=False)), ids=map(str, values))


@with_toolchains("preset", preset_names())
def test_a_preset(preset, toolchains, tmp_path):
    config = detcli.load_config(preset)
    if config.model.input_size.width > 416:  # the hard frames would take minutes
        config = detcli.load_config(preset, {"model.input_size": "352x224"})
    tensors, _ = PLANTERS[preset][0]((config.model.input_size.width, config.model.input_size.height))
    embed(tmp_path, config, [tensors], detcli.Size(333, 250)).check(*toolchains)


@needs_cases
@with_toolchains("form", FORMS)
def test_a_form(form, toolchains, tmp_path):
    dump = {"input.path": str(tmp_path / "dump"), "input.sizes": str(tmp_path / "sizes.json")}
    embed(tmp_path / "c", detcli.load_config(make_form(form, tmp_path), dump)).check(*toolchains)


@with_toolchains("example", STATED)
def test_the_less_usual_keys(example, toolchains, tmp_path):
    embed_example(tmp_path, example).check(*toolchains)


@with_toolchains("seed", range(MODELS))
def test_a_random_model(seed, toolchains, tmp_path):
    embed_random(tmp_path, seed).check(*toolchains)
    toolchains[-1].self_test(tmp_path)
