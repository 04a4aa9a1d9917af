"""The least APs that a result set must reach."""

import math

from detcli.analysis.evaluate.report import Evaluation
from detcli.errors import plural


def ap_failures(found: Evaluation, boxes: float | None, masks: float | None, keypoints: float | None) -> list[str]:
    """Return a sentence for each limit that is not reached. An AP that could not be measured reaches none, and neither
    does one that leaves out frames which it was to cover."""
    failures = []
    limits = [(found.box_metric, found.metrics, boxes), ("mask", found.masks, masks)]
    limits.append(("keypoint", found.keypoints, keypoints))
    for name, metrics, least in limits:
        if least is None:
            continue
        if not metrics:
            failures.append(f"there is no {name} AP: both the results and the annotations need {name}s.")
        elif metrics["AP"] < least - 1e-9:  # a perfect AP is a mean of many numbers, and may be just under 1
            failures.append(f"the {name} AP is {math.floor(metrics['AP'] * 1e4) / 1e4:.4f}; the limit is {least:g}.")
    return failures + (coverage_failures(found) if (boxes, masks, keypoints) != (None, None, None) else [])


def coverage_failures(found: Evaluation) -> list[str]:
    failures = []
    if found.frames_failed:
        failures.append(
            f"the AP leaves out {plural(found.frames_failed, 'frame')} that failed. Mend that and run again, or count "
            "failed frames as empty with --all-images."
        )
    if found.frames_missing:
        failures.append(
            f"the results lack {found.frames_missing:,} of the {found.frames_annotated:,} annotated images. "
            "If they are meant to cover only some, add --subset."
        )
    return failures
