"""The files that the rows of around.py read: photos with their tensors, pairs of results, annotations and dumps."""

import json
import os
from itertools import cycle, islice

import numpy as np
import workloads
from hotcoco import mask
from PIL import Image

import detcli
from detcli.api import Pipeline
from detcli.writers.jsonl import encode_line

PHOTO = detcli.Size(width=640, height=480)
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_OBJECTS, _DETECTIONS = 7, 100  # of a frame for eval; COCO's photos have about seven objects


def _repeat(folder, count, ending, contents, save):
    """Write 0`ending`, 1`ending` and so on. The files after `contents` are hard links to them."""
    folder.mkdir(exist_ok=True)
    for index, content in enumerate(contents[:count]):
        save(path := folder / f"{index}{ending}", content)
        for other in range(index + len(contents), count, len(contents)):
            os.link(path, folder / f"{other}{ending}")
    return folder


def _save_npz(path, arrays):
    np.savez(path, **arrays)


def photos(folder, count):
    real = workloads.CASES / "coco/images"
    paths = sorted((real if real.is_dir() else workloads.ROOT / "sample_data/photos").iterdir())
    resized = [Image.open(path).convert("RGB").resize((PHOTO.width, PHOTO.height)) for path in paths]
    return _repeat(folder, count, ".jpg", resized, lambda path, photo: photo.save(path, quality=90))


def yolov8_at_640(folder, count, with_masks):
    """YOLOv8n-seg's tensors at 320, widened to the shapes of 640 by rows that score a tenth as much."""
    frames = workloads.masks().frames
    outputs = [np.tile(frame["output0"][:, : None if with_masks else 84], 4) for frame in frames]
    for rows in outputs:
        rows[:, :4] *= 2
        rows[:, 4:84, 2100:] *= 0.1
    if with_masks:
        _repeat(folder, count, ".output1.npy", [each["output1"].repeat(2, 2).repeat(2, 3) for each in frames], np.save)
    return _repeat(folder, count, ".output0.npy", outputs, np.save)


def mask_tensors(folder, count, noise=0.0):
    rng, frames = np.random.default_rng(0), workloads.masks().frames
    noisy = [one | {"output1": np.float32(rng.normal(one["output1"], noise))} for one in frames]
    return _repeat(folder, count, ".npz", noisy, _save_npz)


def two_results(folder, count, boxes):
    """YOLOX's detections at a low threshold, and those of the same tensors with noise of the size of int8's."""
    rng = np.random.default_rng(0)
    settings = {"nms.method": "regular", "nms.score_threshold": 1e-4, "nms.max_detections": boxes}
    pipeline = Pipeline(detcli.load_config("yolox", settings))

    def noisy(rows):
        codes, scores = rows[..., :4], rows[..., 4:]
        return np.float32(np.dstack([rng.normal(codes, 0.02), scores * rng.lognormal(0, 0.05, scores.shape)]))

    first = [noisy(one["output"]) for one in islice(cycle(workloads.read_frames("yolox-nano", "yolox").values()), 64)]
    paths = [folder / f"{side}{count}.jsonl" for side in "ab"]
    for path, frames in zip(paths, (first, map(noisy, first)), strict=True):
        lines = [encode_line("@", PHOTO, "pixels", pipeline.run([rows], PHOTO), pipeline.labels) for rows in frames]
        with path.open("wb") as file:
            file.writelines(line.replace(b'"@"', b'"%d"' % at, 1) for at, line in zip(range(count), cycle(lines)))
    return paths


def two_dumps(folder, count):
    """Return YOLO11's split int8 heads at 640 as floats with noise and as they are, and their config."""
    rng, work = np.random.default_rng(0), workloads.int8_heads(0.25, "CHW", split=True)
    scale, zero_point = workloads.HEAD_QUANTIZATION
    floats = [
        {name: np.float32(rng.normal(workloads.dequantized(a, scale, zero_point), scale / 3)) for name, a in f.items()}
        for f in work.frames
    ]
    dumps = [
        _repeat(folder / name, count, ".npz", each, _save_npz) for name, each in [("a", floats), ("b", work.frames)]
    ]
    return *dumps, work


def truth_and_results(folder, count, with_masks):
    """Write truth.json, and the same random detections as results.jsonl and as COCO's results.json."""
    rng, annotations, records = np.random.default_rng(0), [], []
    with (folder / "results.jsonl").open("w") as lines:
        for image in range(1, count + 1):
            objects, classes = _boxes(rng, _OBJECTS), rng.choice(rng.integers(1, 81, 3), _OBJECTS)
            for box, category in zip(objects.tolist(), classes.tolist(), strict=True):
                outline = {"segmentation": [_oval(box)]} if with_masks else {}
                place = {"id": len(annotations) + 1, "image_id": image, "category_id": category, "iscrowd": 0}
                annotations.append(place | {"bbox": box, "area": box[2] * box[3]} | outline)
            found = []
            for (x, y, w, h), category, score in zip(*_detections(rng, objects, classes), strict=True):
                codes = _run_lengths((x, y, w, h)) if with_masks else None
                record = {"image_id": image, "category_id": category, "bbox": [x, y, w, h], "score": score}
                records.append(record | ({"segmentation": codes} if codes else {}))
                box = [x, y, round(x + w, 4), round(y + h, 4)]
                one = {"box": box, "score": score, "class_id": category, "label": f"c{category}"}
                found.append(one | ({"mask": codes} if codes else {}))
            frame = {"id": str(image), "width": PHOTO.width, "height": PHOTO.height, "unit": "pixels"}
            print(json.dumps(frame | {"detections": found}, separators=",:"), file=lines)
    size = {"width": PHOTO.width, "height": PHOTO.height}
    images = [{"id": image, "file_name": f"{image}.jpg"} | size for image in range(1, count + 1)]
    categories = [{"id": category, "name": f"c{category}"} for category in range(1, 81)]
    truth = {"images": images, "categories": categories, "annotations": annotations}
    for name, tree in {"truth.json": truth, "results.json": records}.items():
        (folder / name).write_text(json.dumps(tree, separators=",:"))


def _boxes(rng, count):
    sides = np.exp(rng.uniform(2.3, 5.3, (count, 2)))
    return np.hstack([rng.random((count, 2)) * ((PHOTO.width, PHOTO.height) - sides), sides]).round(2)


def _detections(rng, objects, classes):
    """Most objects are found well and with a high score. A fifth of the other boxes lie near an object."""
    is_first = np.arange(_DETECTIONS) < _OBJECTS
    source = np.where(is_first, np.arange(_DETECTIONS), rng.integers(0, _OBJECTS, _DETECTIONS))
    is_near = rng.random(_DETECTIONS) < np.where(is_first, 0.8, 0.2)
    spread = objects[source][:, [2, 3, 2, 3]] * np.where(is_first, 0.06, 0.2)[:, None]
    boxes = np.where(is_near[:, None], rng.normal(objects[source], spread), _boxes(rng, _DETECTIONS))
    boxes[:, 2:] = abs(boxes[:, 2:]) + 1
    found = np.where(is_near | (rng.random(_DETECTIONS) < 0.4), classes[source], rng.integers(1, 81, _DETECTIONS))
    scores = np.where(is_first, rng.beta(2, 2, _DETECTIONS), rng.beta(0.6, 8, _DETECTIONS))
    order = np.argsort(-scores)
    return boxes[order].round(4).tolist(), found[order].tolist(), scores[order].round(7).tolist()


def _oval(box):
    x, y, w, h = box
    return (
        np.column_stack([x + w * (1 + np.cos(_ANGLES)) / 2, y + h * (1 + np.sin(_ANGLES)) / 2])
        .round(2)
        .ravel()
        .tolist()
    )


def _run_lengths(box):
    counts = mask.frPoly(_oval(box), PHOTO.height, PHOTO.width)["counts"]
    return {"size": [PHOTO.height, PHOTO.width], "counts": counts.decode()}
