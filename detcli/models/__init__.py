"""Photos into a model's input, and the model run by ONNX Runtime or LiteRT."""
