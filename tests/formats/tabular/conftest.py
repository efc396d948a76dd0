import pytest

import ubercrunch as uc


@pytest.fixture
def read(tmp_path):
    def load_text(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        return uc.read(tmp_path / name, **options)

    return load_text


@pytest.fixture
def write_after_round_trip(tmp_path):
    """Return a function that saves `kb` as `.kb`, reads it, and returns its text in another format."""

    def write_text_file(kb, name, format=None):
        kb.save(tmp_path / "trip.kb")
        uc.read(tmp_path / "trip.kb").save(tmp_path / name, format)
        return (tmp_path / name).read_bytes().decode()

    return write_text_file
