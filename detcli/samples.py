"""Where the sample photos, tensors and configs lie."""

import os

_PACKAGE = os.path.dirname(__file__)
HOME = (
    _PACKAGE if os.path.isdir(os.path.join(_PACKAGE, "sample_data")) else os.path.dirname(_PACKAGE)
)  # a wheel has them
SAMPLE_PHOTOS = os.path.join(HOME, "sample_data", "photos")
