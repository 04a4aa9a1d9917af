"""Which importer reads which file."""

import os
from importlib import import_module

from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.importers.draft import Draft
from detcli.importers.source import Source

# The module and its function, by the end of a file's name.
_IMPORTERS = {
    ".tflite": ("tflite", "import_tflite"),
    ".lite": ("tflite", "import_tflite"),
    ".onnx": ("onnx", "import_onnx"),
    ".prototxt": ("caffe", "import_caffe"),
    ".xml": ("openvino", "import_openvino"),
    ".config": ("tensorflow", "import_pipeline"),
    ".cfg": ("darknet", "import_darknet"),
    ".json": ("operator_file", "import_operator"),
    ".yaml": ("operator_file", "import_operator"),
    ".yml": ("operator_file", "import_operator"),
}
_DESCRIBED_BY = {
    ".caffemodel": ".prototxt",
    ".bin": ".xml",
    ".weights": ".cfg",
    ".pb": "pipeline.config",
    ".pt": "ONNX export",
}


def import_file(path: str, size: Size | None = None) -> Draft:
    """Read a model's description. `size` is the network's input, where the user has given it."""
    source = Source(path, size)
    if not os.path.isfile(path):
        raise DetcliError(f"{path}: {'this is a folder, not a' if os.path.isdir(path) else 'there is no such'} file.")
    # A browser may have added .txt.
    suffix = os.path.splitext(path.lower().removesuffix(".txt"))[1]
    if suffix not in _IMPORTERS:
        raise DetcliError(
            f"{path}: expected a name that ends in one of {', '.join(_IMPORTERS)}.",
            f"give the model's {_DESCRIBED_BY[suffix]} instead." if suffix in _DESCRIBED_BY else None,
        )
    module, function = _IMPORTERS[suffix]
    try:
        draft: Draft = getattr(import_module(f"{__package__}.{module}"), function)(source)
    except DetcliError as error:
        raise error.within(path) from None
    return draft
