import pickle

from ubercrunch.errors import InputError


def test_the_message_gives_the_known_location():
    assert str(InputError("bad", "a.kb", 3, 7)) == "a.kb:3:7: bad"
    assert str(InputError("bad", "a.kb")) == "a.kb: bad"
    assert str(InputError("bad")) == "bad"


def test_an_error_keeps_its_location_between_processes():
    assert str(pickle.loads(pickle.dumps(InputError("bad", "a.kb", 3, 7)))) == "a.kb:3:7: bad"
