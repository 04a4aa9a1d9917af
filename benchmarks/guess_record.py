"""Record what `init`, `doctor` and `inspect` say on every case, form and planted fault, or compare with a record.

    python -m benchmarks.guess_record --write before.jsonl          # before a change
    python -m benchmarks.guess_record --against before.jsonl [--sample 0.05] [--only PATTERN]

The studies say whether the answers are right. This says only whether they have changed, and exits 1 if so. Without
../shared it runs the made-up detectors and sample_data.
"""

import argparse
import difflib
import json
import re
import sys
import tempfile
import time
import zlib
from contextlib import chdir, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from detcli.config.loading import load_config, override, preset_names
from detcli.config.overrides import to_plain
from detcli.errors import DetcliError

from tests.support import CASES, SAMPLES, call, init_trials, synthetic
from tests.support.detectors import KINDS, made_up, sample_detector
from tests.support.mutations import mutations
from tests.support.planted_faults import FAULTS
from tests.support.planted_forms import FORMS
from tests.support.study_cases import NAMES, Case, results

_SAMPLE_CONFIGS = ("ssd_fast", "prior_box", "yolox", "blazeface")
_MODEL_FILES = ("*.onnx", "*.tflite", "*.prototxt", "*.xml", "*.cfg", "*.config", "metadata.yaml")


def said(*arguments):
    """Return a command's exit status and JSON report, or else its error."""
    done = call(*arguments, "--json", status=None)
    return {"status": done.returncode, "said": json.loads(done.stdout) if done.stdout else done.stderr}


def doctor(config, *options):
    return said("doctor", "--config", _saved(config), *options)


def init(*options, facts=None):
    settings = [part for key, value in (facts or {}).items() for part in ("--set", f"{key}={json.dumps(value)}")]
    answer = said("init", *options, *settings, "--output", "written.yaml", "--overwrite")
    return answer | {"config": Path("written.yaml").read_text().splitlines() if answer["status"] < 2 else None}


def init_from_tensors(facts, *options, without=()):
    others = {key: value for key, value in facts.items() if key not in ("input.path", *without)}
    return init("--tensors", facts["input.path"], *options, facts=others)


def new_folder():
    return Path(tempfile.mkdtemp(dir=".")).absolute()


# Each source yields names with the calls that answer them. It writes its dumps only when a call needs them.


def real_cases():
    for name in NAMES if CASES.is_dir() else ():
        for frames in (8, [0], [1, 2], [0, 2, 3]):
            yield from _of_case(f"{name} frames {frames}", cache(partial(_written_case, name, frames)))
        case = Case.write(name, new_folder(), 4)
        for change in mutations(case.config):
            with suppress(DetcliError):
                yield f"{name} doctor {json.dumps(change)}", partial(doctor, override(case.config, change))


def _written_case(name, frames):
    case = Case.write(name, folder := new_folder(), frames)
    if not any(Path(case.config.input.path[0]).iterdir()):
        return None
    reference = init_trials.write_reference(case, results(case.config, 300), folder / "reference.jsonl")
    return case.config, init_trials.facts(case, folder), reference


def _of_case(title, written):
    calls = {
        "doctor": lambda config, facts, reference: doctor(config),
        "doctor with a reference": lambda config, facts, reference: doctor(config, "--reference", reference),
        "init": lambda config, facts, reference: init_from_tensors(facts),
        "init with no facts": lambda config, facts, reference: init_from_tensors(facts, without=facts),
        "init with a reference": lambda config, facts, reference: init_from_tensors(facts, "--reference", reference),
        "inspect": lambda config, facts, reference: said("inspect", facts["input.path"]),
    }
    for name, answer in calls.items():
        yield f"{title} {name}", lambda answer=answer: written() and answer(*written())


def model_files():
    """Every description and every dump as it comes, also of the cases that no config reproduces yet."""
    for path in sorted(path for pattern in _MODEL_FILES for path in CASES.rglob(pattern)):
        yield f"init from {path.relative_to(CASES)}", partial(init, "--from", path)
        if (dump := path.parent / "raw").is_dir():
            yield f"init from {path.relative_to(CASES)} and its dump", partial(init, "--from", path, "--tensors", dump)
    for dump in sorted(CASES.glob("*/raw")):
        yield f"{dump.parent.name} as it comes init", partial(init, "--tensors", dump)
        yield f"{dump.parent.name} as it comes inspect", partial(said, "inspect", dump)


def presets():
    """Each preset on each sample, which is mostly another detector's."""
    for dump in sorted(path for path in SAMPLES.iterdir() if path.is_dir() and path.name != "photos"):
        for name in preset_names():
            yield f"{dump.name} preset {name} doctor", partial(doctor, load_config(name, {"input.path": str(dump)}))
            yield f"{dump.name} preset {name} init", partial(init, "--preset", name, "--tensors", dump)


def planted_faults():
    makers = {kind: partial(made_up, kind) for kind in KINDS}
    makers |= {name: partial(sample_detector, name) for name in _SAMPLE_CONFIGS}
    for name, make in makers.items():
        detector = make(new_folder())
        for form, change in FORMS.items():
            yield f"{name} form {form}", partial(_in_form, detector, change)
        for fault in FAULTS:
            yield f"{name} fault {fault.name}", partial(_with_fault, detector, fault)


def _in_form(detector, change):
    if not (changed := change(detector)):
        return None
    config = changed.write(new_folder() / "dump")
    size = {"model.input_size": str(config.model.input_size)}
    return {"doctor": doctor(config), "init": init("--tensors", config.input.path[0], facts=size)}


def _with_fault(detector, fault):
    sound, faulty = fault.plant(detector) or (None, None)
    if sound is None:
        return None
    config, options = faulty.write(new_folder() / "dump"), []
    if fault.referenced:
        folder = new_folder()
        sizes = {frame: to_plain(sound.sizes.get(frame) or sound.config.model.input_size) for frame in sound.frames}
        (folder / "sizes.json").write_text(json.dumps(sizes))
        case = Case("", override(sound.write(folder / "dump"), {"input.sizes": str(folder / "sizes.json")}))
        options = ["--reference", init_trials.write_reference(case, results(case.config, 300), folder / "r.jsonl")]
    warning = call("postprocess", "-c", _saved(config), "-o", "-", "--set", "nms.max_detections=1", status=None).stderr
    return doctor(config, *options) | {"postprocess": [line for line in warning.splitlines() if "doctor" in line]}


def _saved(config):
    Path("given.yaml").write_text(json.dumps(to_plain(config)))
    return "given.yaml"


def made_up_families():
    for name in synthetic.FAMILIES:
        for variant in ("alone", "with no size", "with a wrong size", "with a reference", "with no headers"):
            yield f"made-up {name} init {variant}", partial(_of_family, name, variant)


def _of_family(name, variant):
    detector, folder = synthetic.make(name), new_folder()
    detector.write(folder, frames=4)
    facts = {"input.path": str(folder / "raw"), "input.sizes": str(folder / "sizes.json")}
    if variant != "with no size":
        facts["model.input_size"] = "448x352" if variant == "with a wrong size" else "{}x{}".format(*detector.size)
    if detector.quantization:
        facts["tensors.fused"] = [{"name": key, "quantization": each} for key, each in detector.quantization.items()]
    if variant == "with no headers":
        for path in sorted((folder / "raw").iterdir()):
            for key, array in np.load(path).items():
                array.tofile(path.with_suffix(f".{key}.raw"))
            path.unlink()
    options = ["--reference", folder / "reference.jsonl"] if variant == "with a reference" else []
    return init_from_tensors(facts, *options)


def answers(only, share):
    """Yield each chosen name with its answer. A name is in a sample by its checksum, so every run takes the same."""
    seen = set()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for source in (made_up_families, planted_faults, presets, model_files, real_cases):
            for name, answer in source():
                if name not in seen and re.search(only, name) and zlib.crc32(name.encode()) < share * 2**32:
                    seen.add(name)
                    text = json.dumps(answer())
                    text = re.sub(rf"({re.escape(scratch)}/)?\btmp\w{{8}}/", "", text.replace(scratch, "."))
                    yield name, json.loads(re.sub(r"[\w./-]*/(shared/cases|sample_data)/", r"\1/", text))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--write", type=Path, help="the record to write")
    parser.add_argument("--against", type=Path, help="the record to compare with")
    parser.add_argument("--only", default="", help="only the names that match this pattern")
    parser.add_argument("--sample", type=float, default=1, help="only this share of them")
    options = parser.parse_args()
    before = dict(map(json.loads, options.against.read_text().splitlines())) if options.against else {}
    count, changed, lines = 0, 0, []
    for name, answer in answers(options.only, options.sample):
        count += 1
        lines.append(json.dumps([name, answer]) + "\n")
        if options.against and before.get(name) != answer:
            changed += 1
            old, new = (json.dumps(each, indent=1).splitlines() for each in (before.get(name), answer))
            print(name, *list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:], sep="\n    ", flush=True)
    if options.write:
        options.write.write_text("".join(lines))
    print(f"{count} answers, {changed} changed, in {time.process_time():.0f} s of CPU.")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
