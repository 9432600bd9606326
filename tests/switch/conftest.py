import pytest
import torch


@pytest.fixture
def fresh_compiler():
    yield
    torch.compiler.reset()
