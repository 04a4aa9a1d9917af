"""Which importer reads which file."""

import os
from importlib import import_module

from detcli.config.schema import BUILTIN_LABELS
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, lookup
from detcli.importers.operator_file import import_operator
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
}
_DOCUMENTS = (".json", ".yaml", ".yml")  # told apart by their keys
_DESCRIBED_BY = {
    ".caffemodel": ".prototxt",
    ".bin": ".xml",
    ".weights": ".cfg",
    ".pb": "pipeline.config",
    ".pt": "ONNX export",
    ".pdmodel": "infer_cfg.yml",
    ".pdiparams": "infer_cfg.yml",
    ".rknn": "metadata.yaml or ONNX export",
    ".engine": "ONNX export",
}


def import_file(path: str, size: Size | None = None) -> Draft:
    """Read a model's description. `size` is the network's input, where the user has given it."""
    source = Source(path, size)
    if not os.path.isfile(path):
        if os.path.isdir(path):
            raise DetcliError(f"{path}: this is a folder, not a file.", "name the model in it, such as its .xml file.")
        raise DetcliError(f"{path}: there is no such file.")
    # A browser may have added .txt.
    suffix = os.path.splitext(path.lower().removesuffix(".txt"))[1]
    if suffix not in (*_IMPORTERS, *_DOCUMENTS):
        raise DetcliError(
            f"{path}: expected a name that ends in one of {', '.join([*_IMPORTERS, *_DOCUMENTS])}.",
            f"give the model's {_DESCRIBED_BY[suffix]} instead." if suffix in _DESCRIBED_BY else None,
        )
    try:
        return _import_document(source) if suffix in _DOCUMENTS else _import_model(source, *_IMPORTERS[suffix])
    except DetcliError as error:
        raise error.within(path) from None


def _import_document(source: Source) -> Draft:
    values = source.document()
    keys = set(values) if isinstance(values, dict) else set()
    if {"Preprocess", "label_list"} & keys:
        return _import_model(source, "paddle", "import_paddle", values)
    if "names" in keys and {"task", "stride"} & keys:
        return _import_model(source, "ultralytics", "import_metadata", values)
    return import_operator(source, values)


def _import_model(source: Source, module: str, function: str, *arguments: object) -> Draft:
    """Run an importer, and say what its file leaves out of those things that every model has."""
    draft: Draft = getattr(import_module(f"{__package__}.{module}"), function)(source, *arguments)
    if "decode" in draft.tree and not lookup(draft.tree, "model.resize"):
        draft.assume("model.resize", "stretch", "the file does not say how photos are fitted to the input.")
    if not lookup(draft.tree, "model.labels"):
        draft.mark(
            "model.labels",
            "the file has no labels, so results will have class ids only. "
            f"Set model.labels to a file, or to a built-in set: {', '.join(BUILTIN_LABELS)}.",
        )
    return draft
