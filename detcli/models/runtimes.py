"""ONNX Runtime and LiteRT, set up to compute on the calling thread and to say nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detcli.errors import import_extra
from detcli.models.network import runtime_errors

_FATAL_ONLY = 4  # a log level; errors are raised too


def open_session(model: str | bytes) -> Any:
    """Return a session for a model's path or its bytes, which computes on the calling thread."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
    runtime = import_extra("onnxruntime", "run")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
    with runtime_errors("ONNX Runtime cannot load the model"):
        return runtime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def open_interpreter(model: bytes, delegates: bool = True) -> Any:
    """Return an interpreter that computes on the calling thread. Without `delegates`, it uses LiteRT's own kernels."""
    runtime = import_extra("ai_edge_litert.interpreter", "run")
    kernels = runtime.OpResolverType.AUTO if delegates else runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return runtime.Interpreter(model_content=model, num_threads=1, experimental_op_resolver_type=kernels)


@contextmanager
def silenced() -> Iterator[None]:
    """LiteRT's first interpreter announces itself on standard error, and has no setting against that."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
