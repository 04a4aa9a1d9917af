"""`init --tensors` on a real case whose tensors have been renamed."""

import json
import time
from pathlib import Path

import numpy as np

from detcli.api import Pipeline
from detcli.config.changes import plain
from detcli.config.loading import load_config
from detcli.errors import DetcliError
from detcli.frames.frame import Frames
from detcli.guess.doctor.doctor import diagnose
from detcli.guess.init.init import make_draft
from detcli.importers.saving import save_draft

from tests.support.study_cases import results, same_count


def facts(case, folder):
    """Rename the arrays of a case's dump, and return what its owner knows."""
    config, source = case.config, Path(case.config.input.path[0])
    names = {tensor.name: tensor.name for tensor in config.tensors.all()}
    if (files := sorted(source.glob("*.npz"))) and "out0" not in names:
        source = folder / "renamed"
        source.mkdir()
        for file in files:
            arrays = dict(np.load(file))
            names = {name: f"out{at}" for at, name in enumerate(sorted(arrays)[::-1])}
            np.savez(source / file.name, **{new: arrays[name] for name, new in names.items()})
    known = {"input.path": str(source), "input.sizes": config.input.sizes, "model.resize": config.model.resize}
    scaled = [
        {"name": names[each.name], "quantization": plain(each.quantization)}
        for each in config.tensors.all()
        if each.quantization
    ]
    known |= {"model.input_size": plain(config.model.input_size)} | ({"tensors.fused": scaled} if scaled else {})
    return known | ({"tiles": plain(config.tiles)} if config.tiles else {})


def write_reference(case, truth, path):
    with open(path, "w", encoding="utf-8") as file:
        for frame, (found, _) in zip(Frames(Pipeline(case.config)), truth, strict=True):
            rows = zip(found.xyxy.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
            detections = [{"box": box, "score": score, "class_id": class_id} for box, score, class_id in rows]
            size = {"width": frame.image_size.width, "height": frame.image_size.height}
            print(json.dumps({"id": frame.id, **size, "unit": "pixels", "detections": detections}), file=file)
    return str(path)


def found_again(wanted, config):
    return sum(same_count(a, b, by_class=False) for a, b in zip(wanted, results(config, 300) or [], strict=False))


def attempt(known, truth, reference, path, verbose):
    """Return a cell of the table, and the CPU time."""
    start = time.process_time()
    try:
        draft = make_draft(known, reference=reference)
    except DetcliError as error:
        return f"refused: {error.message}" if verbose else "refused", time.process_time() - start
    seconds = time.process_time() - start
    save_draft(draft, str(path))
    config = load_config(path)
    wanted = [(each if reference else each[each.scores > 0.5], []) for each, _ in truth]
    met = found_again(wanted, config)
    faults = [finding for finding in diagnose(config).findings if finding.severity == "error"]
    total = sum(len(each) for each, _ in wanted)
    if verbose > (met == total and not faults):
        print(path.read_text(encoding="utf-8"), *draft.warnings, *faults, sep="\n")
    return f"{met} of {total}{', but doctor has an error' if faults else ''}", seconds
