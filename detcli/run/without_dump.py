"""A config for a model whose graph has no decode, where there is no dump: the model is run on a few photos."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from detcli.config.overrides import split_key
from detcli.config.schema import Preprocess
from detcli.importers.draft import Draft
from detcli.run.from_photos import NoRecipeError, Request, configure
from detcli.run.photo_set import PhotoSet
from detcli.samples import SAMPLE_PHOTOS

if TYPE_CHECKING:
    from detcli.models.proof import Prover

_ADD_IMAGES = "add --images DIR, with photos of what the model detects."


def from_photos(
    model: str,
    images: str | None,
    overrides: Mapping[str, object],
    tensors: Sequence[str] = (),
    prover: "Prover | None" = None,
    likely: Preprocess | None = None,
) -> Draft:
    """Return what `run` would use for these photos, or else for detcli's samples, with a warning."""
    photos = PhotoSet([images or SAMPLE_PHOTOS])
    request = Request(
        model=model, photos=photos, source=None, overrides=overrides, tensors=tensors, prover=prover, likely=likely
    )
    try:
        _, draft = configure(request)
    except NoRecipeError as error:
        raise NoRecipeError(error.message, error.hint if images else _ADD_IMAGES) from None
    draft.override({key: value for key, value in overrides.items() if split_key(key)[0] == "input"})
    for key, note in draft.doubts.items():
        if key.startswith("preprocess"):  # only `run` prepares photos
            draft.unknown[key] = replace(note, settled_by=None)
    if not images:
        draft.warn("sample_photos", f"the decode is worked out from detcli's sample photos; {_ADD_IMAGES}")
    return draft
