"""The one family of errors that a user can mend. Anything else is a bug and keeps its traceback."""

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from types import ModuleType

# What pyproject.toml's extras install, by module. A hint names these, as no package index has detcli itself.
_IMPORT = {"flatbuffers": "flatbuffers", "onnx": "onnx", "google": "protobuf", "tflite": "tflite>=2.18"}
_EXTRAS = {
    "import": _IMPORT,
    "run": _IMPORT | {"ai_edge_litert": "ai-edge-litert>=1.2", "onnxruntime": "onnxruntime"},
    "eval": {"hotcoco": "hotcoco>=1.3"},
    "opencv": {"cv2": "opencv-python-headless"},
    "dask": {"distributed": "dask[distributed]"},
}


class DetcliError(ValueError):
    """A call, config or input that cannot be used: what was expected, what was found and, as `hint`, what to try."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message

    def within(self, place: object) -> "DetcliError":
        """Return the same error, led by the file or frame in which it arose."""
        return DetcliError(f"{place}: {self.message}", self.hint)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(items: Sequence[str], count: int = 3) -> str:
    return ", ".join([*items[:count], "..."] if len(items) > count else items)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a hint that names the choice nearest to `word`, and all of them where they are few."""
    from difflib import get_close_matches

    choices = list(choices)
    nearest = get_close_matches(word, choices, n=1, cutoff=0.5)
    listing = f"the choices are {', '.join(choices)}." if len(choices) <= 24 else ""
    return f'did you mean "{nearest[0]}"? {listing.replace("the", "The", 1)}'.strip() if nearest else listing


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package, unavailable = module.partition(".")[0], _unavailable()
        needs = " ".join(f'"{need}"' for name, need in _EXTRAS[extra].items() if name not in unavailable)
        raise unavailable.get(package) or DetcliError(
            f"this needs the package {package}, from detcli's [{extra}] extra ({error}).",
            f"install it with: {sys.executable} -m pip install {needs}",
        ) from None


def _unavailable() -> dict[str, DetcliError]:
    """Return the packages that are not made for this computer, each with its error."""
    import platform

    if (sys.platform, platform.machine()) != ("darwin", "x86_64"):
        return {}
    no_litert = "a .tflite model needs LiteRT, which is no longer made for Intel Macs."
    no_onnx = "an .onnx model needs ONNX Runtime, which on Intel Macs is made only up to Python 3.13."
    errors = {"ai_edge_litert": DetcliError(no_litert, "use the model's .onnx export, or another computer.")}
    if sys.version_info >= (3, 14):
        errors["onnxruntime"] = DetcliError(no_onnx, "install detcli with Python 3.13.")
    return errors
