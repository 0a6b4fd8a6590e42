import pytest

from tests.support.engine import CLASSIC, HELD


@pytest.fixture(params=[HELD, CLASSIC], ids=["checked", "classic"])
def mode(request):
    return request.param
