"""The options that several commands share, and the config that they amount to."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from detcli.config.convert import convert
from detcli.config.loading import load_config
from detcli.config.overrides import parse_settings, to_plain
from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.errors import DetcliError

ConfigOption = Annotated[
    str, typer.Option("--config", "-c", metavar="FILE|PRESET", help="A YAML config, or a preset's name.")
]
InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="Tensor files, folders or globs; - reads paths from standard input. Default: input.path.",
        show_default=False,
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in nms.method=regular. Repeatable."),
]
ImagesOption = Annotated[
    str | None, typer.Option("--images", metavar="DIR", help="The photos, each named after its frame.")
]
SizesOption = Annotated[
    str | None,
    typer.Option(
        "--sizes", metavar="PATH", help="The photos' sizes: annotations in any format, or a JSON map by frame id."
    ),
]
PatternOption = Annotated[
    str | None,
    typer.Option("--pattern", metavar="PATTERN", help='How tensor files are named, as in "{name}-{id}.npy".'),
]
RedrawOption = Annotated[bool, typer.Option("--overwrite", help="Replace pictures and galleries that exist.")]
InputSizeOption = Annotated[
    str | None, typer.Option("--input-size", metavar="WxH", help="The network's input, as in 320x240.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def numbers_from(flag: str, text: str | None, form: str | None = None) -> tuple[float, ...] | None:
    """Read numbers that are separated by commas or spaces. A `form`, such as "X,Y", says how many there must be."""
    if not text:
        return None
    try:
        numbers = tuple(map(float, re.split(r"\s*,\s*|\s+", text.strip(" []()"))))
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)) or (form and len(numbers) != len(form.split(","))):
        raise DetcliError(f'{flag}: expected {f"the numbers {form}" if form else "numbers"}, but found "{text}".')
    return numbers


def parse_size(text: str | None) -> object:
    return to_plain(input_size_from(text))


def input_size_from(text: str | None) -> Size | None:
    try:
        return None if text is None else convert(text, Size)
    except DetcliError:
        raise DetcliError(f'--input-size: expected a width and a height, as in 320x240, but found "{text}".') from None


def overrides_from(settings: Sequence[str] | None, flags: Mapping[str, object]) -> dict[str, object]:
    """Join the `--set` options with the flags that stand for config keys; a flag that is None was not given."""
    return parse_settings(settings or ()) | {key: value for key, value in flags.items() if value is not None}


def config_from(
    source: str,
    settings: Sequence[str] | None,
    inputs: Sequence[str] | None,
    images: str | None,
    sizes: str | None,
    pattern: str | None,
    flags: Mapping[str, object] | None = None,
) -> Config:
    """Load a config with the shared options applied, so that `config.input` says all about the frames."""
    shared = {"input.path": inputs or None, "input.images": images, "input.sizes": sizes, "input.pattern": pattern}
    return load_config(source, overrides=overrides_from(settings, {**shared, **(flags or {})}))
