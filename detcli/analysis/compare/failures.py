"""A sentence for each reason why two sets fail their limits. What is missing, or was not measured, is such a reason."""

from collections.abc import Iterator, Sequence

import numpy as np

from detcli.analysis.compare.accuracy import Accuracy
from detcli.analysis.compare.aligning import Aligned, Both
from detcli.analysis.compare.errors import EXACT_COORDINATE
from detcli.analysis.compare.gate import PAIR_LIMITS, Limits
from detcli.analysis.compare.pairing import Pairing
from detcli.analysis.compare.patterns import column_patterns
from detcli.analysis.compare.summary import ClassReport, Tally
from detcli.errors import plural
from detcli.matching.pairs import match_rate
from detcli.readers.results.columns import EXACT_SCORE

_ERROR_WORDS = {"keypoint": "a keypoint", "visibility": "a keypoint's visibility"}


def share(rate: float) -> str:
    """Round down, so that a rate under the limit never reads as the limit."""
    return f"{int(rate * 1000 + 1e-9) / 10:g}%"


def missing_frames(aligned: Aligned, pairing: Pairing) -> Iterator[str]:
    places = [(f"is only in {side}", ids) for side, ids in pairing.only_in.items()]
    for what, ids in (*places, ("failed, and is in neither set", aligned.failed)):
        if ids:
            more = f" (as {'is' if len(ids) == 2 else 'are'} {len(ids) - 1:,} more)" if len(ids) > 1 else ""
            yield f'the frame "{ids[0]}" {what}{more}. To judge only the frames in both sets, add --subset.'


def limit_failures(
    aligned: Aligned, tally: Tally, classes: Sequence[ClassReport], limits: Limits, accuracy: Accuracy | None
) -> Iterator[str]:
    if limits.quantized:
        yield from tally.confident.failures()
    rate = match_rate(*map(tally.total, ("matched", "lost", "new")))
    if rate < limits.least_match:
        yield f"{share(rate)} of the boxes match, and {limits.least_match * 100:g}% must."
    elif limits.quantized or limits.min_match is None:  # whoever gives a share has said how much may be missing
        wiped_out = (pattern for side in tally.wipeouts for pattern in side.patterns(aligned, only_sure=True))
        yield from (f"there {'are' if each.kind == 'empty_frames' else 'is'} {each.message}." for each in wiped_out)
    if (least := limits.min_class_match) is not None and (low := [one for one in classes if one.match_rate < least]):
        others = f" ({len(low):,} classes fail)" if len(low) > 1 else ""
        yield f"{share(low[0].match_rate)} of the {low[0].name} boxes match, and {least * 100:g}% must{others}."
    yield from _column_failures(tally, limits)
    for name, (error, frame_id) in tally.worst.items():
        kind = PAIR_LIMITS[name]
        found = f"a mask's IoU is {1 - error:.4g}" if kind == "mask" else f"a {kind} is off by {error:.4g}"
        yield f'{found} in "{frame_id}"; the limit is {getattr(limits, name):g}.'
    if accuracy and limits.max_ap_loss is not None:
        yield from accuracy.failures(limits.max_ap_loss)


def _column_failures(tally: Tally, limits: Limits) -> Iterator[str]:
    differences = tally.pairing.columns.sentences
    if limits.quantized:
        yield from differences.values()
        yield from (f"there are {pattern.message}." for pattern in column_patterns(tally))
    for column, name in (("keypoints", "max_keypoint_error"), ("masks", "min_mask_iou")):
        if getattr(limits, name) is None:
            continue
        if column in differences:
            yield from () if limits.quantized else [differences[column]]
        elif PAIR_LIMITS[name] not in tally.far_off:
            yield f"no matched boxes have {column}, so nothing shows that --{name.replace('_', '-')} is kept."


def exact_failures(aligned: Aligned, tally: Tally) -> Iterator[str]:
    pairing, frames = tally.pairing, tally.frames[: tally.pairing.shared]
    yield from filter(None, (aligned.size_difference, aligned.label_difference))
    if pairing.columns.sentences:
        yield from pairing.columns.sentences.values()
    elif len(unequal := np.flatnonzero(frames["unequal"] + frames["lost"] + frames["new"])):
        first = aligned.frames[int(unequal[0])]
        example = f'In "{first.id}", {_example(first, aligned, pairing)}'
        yield f"the detections differ in {len(unequal):,} of {plural(len(frames), 'frame')}. {example}."


def _example(frame: Both, aligned: Aligned, pairing: Pairing) -> str:
    paired, match = pairing.of(frame)
    side, found, rows = ("A", frame.a, match.lost) if len(match.lost) else ("B", frame.b, match.new)
    if paired.unequal:
        found, rows = frame.a, match.a
    box = f"{aligned.name(int(found.class_ids[rows[0]]))} (score {found.scores[rows[0]]:.3g})"
    if not paired.unequal:
        return f"{box} is only in {side}"
    sizes = []
    for name, (error, *_) in paired.errors.items():
        if name == "mask":
            sizes += [f"another mask (IoU {1 - error:.6g})"] if error else []
        elif error > (EXACT_COORDINATE[aligned.unit] if name in ("box", "keypoint") else EXACT_SCORE):
            sizes.append(f"{_ERROR_WORDS.get(name, f'its {name}')} off by {error:.3g}")
    return f"{box} has {' and '.join(sizes)}"
