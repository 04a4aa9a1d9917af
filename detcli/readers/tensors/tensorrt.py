"""The JSON that TensorRT's tools save: `trtexec --exportOutput`, and `polygraphy run --save-outputs`."""

import io
import math
import re
from codecs import BOM_UTF8

import msgspec
import numpy as np

from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.readers.tensors.npy import read_values
from detcli.readers.tensors.stored import check_size
from detcli.readers.tensors.text_dump import as_stored, parse_numbers
from detcli.readers.tensors.wanted import UNREAD, TensorFile, Wanted, fitting_tensor

# For a size that the data decide, trtexec gives the dimension as -1, and prints this before the first value.
_FINAL_SHAPE = re.compile(rb'("values"\s*:\s*\[)\s*Final shape is ([-\dx(), ]*) reported by the output allocator\.')


class _Binding(msgspec.Struct):
    name: str
    dimensions: str  # such as "1x1917x4"
    values: msgspec.Raw
    final: str = ""  # see _FINAL_SHAPE


class _Encoded(msgspec.Struct):
    array: bytes | None = None  # a .npy file, in base64; a torch tensor is a pickle under another key


class _Output(msgspec.Struct):
    values: _Encoded


class _Iteration(msgspec.Struct):
    outputs: dict[str, _Output]


class _Runs(msgspec.Struct):
    lst: list[tuple[str, list[_Iteration]]]


def read_json(file: TensorFile) -> dict[str, Array]:
    data = file.contents().removeprefix(BOM_UTF8)
    try:
        if re.match(rb"\s*\[", data):
            return _trtexec(data, file.wanted)
        return _polygraphy(msgspec.json.decode(data, type=_Runs))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DetcliError(f"expected the JSON of trtexec --exportOutput or of Polygraphy: {error}.") from None


def _trtexec(data: bytes, wanted: Wanted) -> dict[str, Array]:
    try:
        bindings = msgspec.json.decode(data, type=list[_Binding])
    except msgspec.DecodeError:
        bindings = msgspec.json.decode(_as_json(data), type=list[_Binding])
    arrays = {}
    needless = wanted.needless([binding.name for binding in bindings])
    for position, binding in enumerate(bindings):
        if binding.name in arrays:
            raise DetcliError(f'two tensors are named "{binding.name}".')
        candidates = wanted.candidates(binding.name, position)
        arrays[binding.name] = UNREAD if binding.name in needless else _values(binding, candidates)
    return arrays


def _as_json(data: bytes) -> bytes:
    """Mend what trtexec prints that is not JSON: the final shape, and a C++ stream's nan and inf."""
    data = _FINAL_SHAPE.sub(rb'"final": "\2", \1', data)
    return re.sub(rb"(?i)(?<=[\[,\s])-?(?:nan|inf(?:inity)?)(?=[\],\s])", rb'"\g<0>"', data)


def _values(binding: _Binding, candidates: list[Tensor]) -> Array:
    values, dimensions = parse_numbers(bytes(binding.values)), binding.final or binding.dimensions
    shape = tuple(int(side) for side in re.findall(r"-?\d{1,18}", dimensions))
    if math.prod(shape) != values.size or min(shape, default=0) < 0 or len(shape) > 8:
        raise DetcliError(f'"{binding.name}" has the dimensions {dimensions}, but {values.size:,} values.')
    check_size(shape, np.dtype(np.float32))
    return as_stored(values.reshape(shape), fitting_tensor(candidates, values.size))


def _polygraphy(runs: _Runs) -> dict[str, Array]:
    """Where several runners were saved, each name is led by its runner's, without the serial number and time."""
    if len(runs.lst) == 1:
        return _stack(runs.lst[0][1])
    runners = [re.sub(r"-N\d+-.*", "", runner) for runner, _ in runs.lst]
    if len(set(runners)) < len(runners):
        runners = [f"{runner}-{position}" for position, runner in enumerate(runners)]
    return {
        f"{runner}/{name}": array
        for runner, (_, iterations) in zip(runners, runs.lst, strict=True)
        for name, array in _stack(iterations).items()
    }


def _stack(iterations: list[_Iteration]) -> dict[str, Array]:
    """Return a runner's outputs, with its iterations along the batch axis."""
    frames = [{name: _decode(name, output) for name, output in each.outputs.items()} for each in iterations]
    if len(frames) < 2:
        return frames[0] if frames else {}
    if len({frozenset((name, array.shape, array.dtype) for name, array in frame.items()) for frame in frames}) > 1:
        raise DetcliError(
            "its iterations differ in their tensors' names, shapes or types.",
            "save one file for each iteration: give --save-outputs a folder.",
        )
    arrays = frames[0].values()
    batched = all(array.ndim > 2 for array in arrays) and len({len(array) for array in arrays}) == 1
    join = np.concatenate if batched else np.stack
    return {name: join([frame[name] for frame in frames]) for name in frames[0]}


def _decode(name: str, output: _Output) -> Array:
    if output.values.array is None:
        raise DetcliError(f'"{name}" is a pickled torch tensor, and pickles are never loaded.', "save NumPy arrays.")
    try:
        return read_values(io.BytesIO(output.values.array), len(output.values.array))
    except DetcliError as error:
        raise error.within(f'"{name}"') from None
