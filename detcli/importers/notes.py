"""What a draft says about itself. Programs decide on a note's code and fields; its message is only for people."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from detcli.verdict import Remedy

NoteCode = Literal[
    # Why a value is only assumed
    "not_stated",  # the description does not state it
    "not_in_tensors",  # a reference would show it
    "not_in_reference",  # the reference allows other values too
    "usual_for_values",  # the values suggest it, but allow another reading
    "not_in_graph",  # the model's graph leaves it open
    "close_rival",  # another value fits nearly as well
    "no_objects",  # the frames show too few to choose by
    "poor_fit",  # it fits best, but not well
    "guessed_shape",  # of a file without a header
    "guessed_padding",
    "assumed_scale",  # a quantization that is usual for such values
    "estimated_scale",
    "estimated_anchors",
    "unconfirmed",  # the config that the draft starts from lists it so
    "no_role",  # an output or a column is left out
    # Warnings
    "unsupported",  # a part of the description that the config leaves out
    "missing_file",
    "setting_replaced",  # by what the model states
    "frames_left_out",
    "does_not_fit",  # the config fails a check on the dump, which makes it wrong
    "reference_unused",
    "reference_differs",
    # What a model's graph shows of a config
    "no_decode",  # the graph does not decode its boxes
    "inexpressible",  # no config does what the tail does
    "kept_in_model",  # the cut leaves a step in the model, since no config has it
    "sample_photos",  # the search saw only the photos that come with detcli
    "not_checked",  # the graph cannot be run, or the config's tensors are not found in it
    "rows_differ",
    "size_differs",
    "scale_differs",
    "setting_differs",
    # What a board's dump shows beside the float model
    "no_twin",  # a file is none of the model's tensors
    "unlike_model",  # the files follow the model only loosely, or not for these photos
    "wrong_input",  # the board prepares its photos in another way
    # Remarks
    "reference_agreement",
    "reference_changed",
    "outputs_used",  # in place of the tensors that were asked for
]


class Note(Struct, frozen=True):
    code: NoteCode
    message: str
    fields: Mapping[str, object] = {}
    settled_by: Remedy | None = None  # if it is a doubt, which makes its draft doubtful
