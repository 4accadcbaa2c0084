"""How a data set's rows are divided between devices."""

from pathlib import Path

import pytest

from portavox.evaluation.dataset import group_rows
from portavox.evaluation.manifests import Row


@pytest.mark.parametrize(("devices", "lines"), [(1, [[0], [5, 4, 3, 2, 1]]), (2, [[0], [5, 4, 3], [2, 1]])])
def test_the_parts_of_a_file_stay_together_up_to_one_devices_share(devices, lines):
    parts = [Row(line=line, audio=Path("long"), text="", offset=9 - line) for line in range(1, 6)]
    groups = group_rows([Row(line=0, audio=Path("short"), text=""), *parts], devices)
    assert [[task.row.line for task in group] for group in groups] == lines
    assert all(task.group_size == len(group) for group in groups for task in group)
