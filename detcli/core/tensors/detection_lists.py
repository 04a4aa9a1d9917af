"""Finished detections that follow their counts in one buffer, as HailoRT's NMS writes them (hailort.h).

- list_by_class: for each class a count, then that many rows of a box and a score. All are of the tensor's type, and
  the next class follows at once. The buffer has room for the most rows of every class: [classes, 1 + 5 * rows].
- list_by_score: a uint16 count, then that many rows of a float32 box and score and a uint16 class, with no gaps.

Both engines first unpack the real rows into a float32 table, which is the count and then rows of `COLUMNS`.
"""

import msgspec
import numpy as np

from detcli import limits
from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array, Floats, dequantize, squeezed_shape
from detcli.errors import DetcliError

COLUMNS = 6  # a box, its score and its class
_VALUES = 5  # a box and its score
_COUNT = np.dtype("<u2")
_RECORD = np.dtype([("values", "<f4", _VALUES), ("class_id", "<u2")])


class DetectionList(msgspec.Struct, frozen=True):
    classes: int  # 0 in a list by score
    most: int  # rows that a count may announce
    quantization: Quantization = Quantization(scale=1.0)

    @staticmethod
    def by_class(tensor: Tensor, array: Array, quantization: Quantization) -> "DetectionList":
        shape = squeezed_shape(array.shape)
        if len(shape) == 1 and (array.ndim > 1 or tensor.shape) and array.shape[-1] > 1:
            shape = (1, *shape)
        if len(shape) != 2 or shape[1] % _VALUES != 1 or shape[0] > limits.CLASSES or quantization.per_channel:
            raise DetcliError(
                f"{tensor.title} {list(array.shape)} does not fit the layout list_by_class, which is "
                "[classes, 1 + 5 * rows] with one scale.",
                "for 80 classes of up to 100 boxes, set its shape to [80, 501].",
            )
        return DetectionList(shape[0], shape[1] // _VALUES, quantization)

    @staticmethod
    def by_score(tensor: Tensor, array: Array) -> "DetectionList":
        most, rest = divmod(array.size - _COUNT.itemsize, _RECORD.itemsize)
        if array.dtype != np.uint8 or rest or len(squeezed_shape(array.shape)) != 1:
            raise DetcliError(
                f"{tensor.title} is {array.dtype.name} {list(array.shape)}, but the layout list_by_score is uint8 "
                "[2 + 22 * rows].",
                "for up to 100 boxes, set its dtype to uint8 and its shape to [2202].",
            )
        return DetectionList(0, most)

    @property
    def rows(self) -> int:
        return self.most * max(self.classes, 1)

    def unpack(self, array: Array) -> Floats:
        flat = array.reshape(-1)
        real = self._rows_by_class(flat) if self.classes else self._rows_by_score(flat)
        table = np.zeros(1 + self.rows * COLUMNS, np.float32)
        table[0], table[1 : 1 + real.size] = len(real), real.reshape(-1)
        return table

    def _rows_by_class(self, flat: Array) -> Array:
        parts, start = [], 0
        for class_id in range(self.classes):
            count = self._checked(flat[start], f"the count of class {class_id}")
            stored = flat[start + 1 : start + 1 + count * _VALUES].reshape(count, _VALUES)
            values = dequantize(stored, self.quantization.scales[0], self.quantization.zero)
            parts.append(np.column_stack([values, np.full(count, class_id, np.float32)]))
            start += 1 + count * _VALUES
        return np.concatenate(parts)

    def _rows_by_score(self, flat: Array) -> Array:
        data = flat.tobytes()
        count = self._checked(np.frombuffer(data, _COUNT, 1)[0], "the count")
        records = np.frombuffer(data, _RECORD, count, _COUNT.itemsize)
        return np.column_stack([records["values"], records["class_id"].astype(np.float32)])

    def _checked(self, stored: np.generic, name: str) -> int:
        count = float(stored.astype(np.float32))
        if not (0 <= count <= self.most and count.is_integer()):
            raise DetcliError(
                f"{name} holds {count:g}, but a whole number from 0 to {self.most:,} is expected.",
                "check the tensor's layout, dtype and shape.",
            )
        return int(count)
