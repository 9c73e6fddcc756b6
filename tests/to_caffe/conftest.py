from contextlib import closing

import pytest

from inspector import runtimes
from tests.to_caffe.judges import PPQ, Importer


@pytest.fixture(scope="session")
def ppq():
    judge = PPQ()
    yield judge
    judge.close()


@pytest.fixture(scope="session")
def rknn():
    with closing(Importer("rknn")) as judge:
        yield judge


@pytest.fixture(scope="session")
def mnn():
    with closing(Importer("mnn")) as judge:
        yield judge


@pytest.fixture
def judge(request):
    """The program of this name. Use it with `indirect`."""
    name = request.param
    return request.getfixturevalue(name) if name in ("mnn", "ppq", "rknn") else runtimes.get(name)
