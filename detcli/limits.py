"""The largest inputs that are accepted. Each is far above real use; docs/batches.md lists them for users."""

TENSOR_BYTES = 512 << 20  # of one frame's tensor
FRAME_BYTES = 1 << 30  # of one frame's tensors together, or of all that is unpacked from one archive
EMPTY_TENSOR = 1_000_000  # the product of the other sides, in a shape with a side of 0
ANCHORS = 4_000_000
CLASSES = 100_000
PHOTO_PIXELS = 100_000_000
TILES = 100_000  # of one photo
MASK_PIXELS = 1_000_000_000  # in the boxes of one frame's masks
YAML_BYTES = 1 << 20
YAML_DEPTH = 32
YAML_NODES = 200_000  # with aliases expanded
EXTENDS_DEPTH = 16
JSON_BYTES = 512 << 20  # of annotations, sizes, an input list or one line of results
LABEL_BYTES = 16 << 20
LABEL_LENGTH = 1_000  # characters in a line of a plain list of labels
MODEL_BYTES = 2 << 30  # of a .tflite or .onnx file
DESCRIPTION_BYTES = 32 << 20  # of a model's description in text or XML
