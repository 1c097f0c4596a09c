import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def single_thread():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
