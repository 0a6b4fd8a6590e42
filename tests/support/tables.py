"""Table tests whose rows are named by a sentence."""

import pytest


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows.keys())
