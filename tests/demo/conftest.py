import pytest

from mi_fast.demo.data import make_demo_data


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    return make_demo_data(tmp_path_factory.mktemp("demo"), scenes=80)
