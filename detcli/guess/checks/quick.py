"""The one line with which `postprocess` warns that its first frame contradicts the config."""

from collections.abc import Sequence

import numpy as np

from detcli.api import Pipeline
from detcli.config.loading import override
from detcli.core.arrays import Array
from detcli.core.plan.plan import frame_coder
from detcli.errors import DetcliError
from detcli.guess.checks.codes import check_codes
from detcli.guess.checks.findings import Finding, errors
from detcli.guess.checks.scores import check_scores, check_threshold
from detcli.guess.tensors.rows import SampledRows

_QUICK_VALUES = 4096


def quick_warning(pipeline: Pipeline, frames: Sequence[Sequence[Array]]) -> str | None:
    """Return one line if the first frame's picked arrays contradict the config. A frame that fails says so itself."""
    arrays = [np.ascontiguousarray(array) for array in frames[0]] if frames else []
    try:
        fault = arrays and _first_error(pipeline, arrays)
    except DetcliError:
        return None
    if not fault:
        return None
    from detcli.config.changes import changes
    from detcli.config.flow import as_options
    from detcli.guess.checks.fixes import name_fault

    try:
        fixed = override(pipeline.config, fault.fix)
        if fault.fix and not _first_error(Pipeline(fixed, "numpy"), arrays):
            title = name_fault(pipeline.config, fixed, changes(pipeline.config, fixed))
            return f"{title}: {fault.message}. Try {as_options(fault.fix)}, or run `detcli doctor`."
    except DetcliError:
        pass
    return f"{fault.message}. To learn more, run `detcli doctor`."


def _first_error(pipeline: Pipeline, arrays: Sequence[Array]) -> Finding | None:
    config, plan = pipeline.config, pipeline.plan(arrays)
    rows = SampledRows.of(plan.heads, [arrays], _QUICK_VALUES)
    if not all(np.isfinite(table).all() for table in (rows.codes, rows.scores, rows.objectness) if table is not None):
        return None
    with np.errstate(all="ignore"):
        found = [
            *check_scores(config, rows),
            *check_codes(config, frame_coder(plan, arrays), rows),
            *check_threshold(config, rows),
        ]
    return next(iter(errors(found)), None)
