"""From an unknown dump to a config."""

from collections.abc import Mapping

from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.importers.draft import Draft


def guess_config(base: Draft | None, overrides: Mapping[str, object], input: Input, reference: str | None) -> Draft:
    raise DetcliError("no recipe fits these tensors.")
