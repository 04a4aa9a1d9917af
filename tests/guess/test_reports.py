"""Inputs of the kinds that people have reported in public. Each report writes its files, and judges the commands."""

import runpy

import pytest

from tests.support import CASES, call, needs_cases

REPORTS = [
    "anchors_as_an_output", "box_for_each_class_on_a_grid", "collapsed_scores_init", "corners_as_sizes_in_nms",
    "counts_before_each_class", "dashes_in_labels", "detection_output_rows", "four_outputs_with_few_objects",
    "four_points_on_the_torso", "padded_lines_doctor", "rows_that_vary", "y_from_the_bottom",
]  # fmt: skip


def in_this_process(folder, *arguments):
    done = call(*arguments, status=None)
    done.text = done.stdout + done.stderr
    return done


@needs_cases
@pytest.mark.parametrize("name", REPORTS)
def test_a_report(name, tmp_path, monkeypatch):
    report = runpy.run_path(str(CASES.parent / "reports" / "cases.py"))[name]
    report.__globals__["detcli"] = in_this_process
    monkeypatch.chdir(tmp_path)
    assert report(tmp_path)()
