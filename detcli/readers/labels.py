"""Class names."""

import msgspec

from detcli.config.schema import Model


class Labels(msgspec.Struct, frozen=True):
    """`names[class_id + offset]` is a class's name; None stands for a filler. `category_ids` runs beside `names`."""

    names: tuple[str | None, ...] = ()
    category_ids: tuple[int, ...] | None = None
    offset: int = 0

    def name(self, class_id: int) -> str | None:
        index = class_id + self.offset
        return self.names[index] if 0 <= index < len(self.names) else None

    def category_id(self, class_id: int) -> int:
        index = class_id + self.offset
        return self.category_ids[index] if self.category_ids and 0 <= index < len(self.category_ids) else class_id


def load_labels(model: Model) -> Labels:
    return Labels(model.labels if isinstance(model.labels, tuple) else (), None, model.label_offset)
