"""Python lays out the engine's structs from the headers' text, so it must agree with the compiler."""

from unittest.mock import patch

import pytest

from detcli import DetcliError
from detcli.core.plan import compiled
from detcli.core.plan.structs import NUMBERS, choices, fields
from detcli.native import kernels


def structs_behind_pointers(struct):
    for field in fields(struct):
        if field.holds not in NUMBERS and not choices(field.holds):
            if field.span or field.type == "Region":
                yield field.holds
            yield from structs_behind_pointers(field.holds)


def test_the_native_engine_states_the_size_of_every_struct_that_a_plan_leads_to():
    assert set(structs_behind_pointers("Plan")) <= kernels.struct_sizes().keys()


def test_a_native_engine_that_was_built_from_other_headers_is_refused():
    sizes = kernels.struct_sizes()
    with patch.object(kernels, "struct_sizes", lambda: sizes | {"Head": sizes["Head"] - 8}):
        compiled.check_struct_sizes.cache_clear()
        with pytest.raises(DetcliError, match="out of date: its Head"):
            compiled.load({})
