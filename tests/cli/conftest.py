import pytest


@pytest.fixture(autouse=True)
def _use_corpora_directory(corpora_directory):
    """Run each test in a directory with the corpora, so that paths are relative."""
