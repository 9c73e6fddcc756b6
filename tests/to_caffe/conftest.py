import pytest

from inspector import runtimes
from tests.to_caffe.judges import PPQ


@pytest.fixture(scope="session")
def ppq():
    judge = PPQ()
    yield judge
    judge.close()


@pytest.fixture
def judge(request):
    """The program of this name. Use it with `indirect`."""
    return request.getfixturevalue("ppq") if request.param == "ppq" else runtimes.get(request.param)
