"""The job of `postprocess` with pictures, as a supervision script does it. It makes no gallery."""

import json

import cv2
import numpy as np
import supervision as sv

_BARS = (0, 80, 0, 80)  # of a 640 x 480 photo, letterboxed to 640 x 640


def supervision_script(tensors, photos, output):
    cv2.setNumThreads(1)
    boxes, labels = sv.BoxAnnotator(), sv.LabelAnnotator()
    with (output / "detections.jsonl").open("w") as lines:
        for photo in photos.iterdir():
            rows = np.load(tensors / f"{photo.stem}.output0.npy")[0]
            best = rows[4:].max(axis=0)
            kept = np.flatnonzero(best > 0.25)
            xyxy = sv.xcycwh_to_xyxy(rows[:4, kept].T) - _BARS
            found = sv.Detections(xyxy, confidence=best[kept], class_id=rows[4:, kept].argmax(axis=0)).with_nms(0.7)
            texts = [f"class {one} {score:.2f}" for one, score in zip(found.class_id, found.confidence, strict=True)]
            picture = labels.annotate(boxes.annotate(cv2.imread(photo), found), found, texts)
            cv2.imwrite(output / photo.name, picture, [cv2.IMWRITE_JPEG_QUALITY, 85])
            print(json.dumps(found.xyxy.tolist()), file=lines)
