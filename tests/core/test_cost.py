import math

import pytest

from ubercrunch.core.cost import compute_bits, count_tokens
from ubercrunch.formats.kb.reader import read_kb

HOUSEHOLDS = """
name ann "Ann Lee"; bond _:a1 _:a2
@couple ?a ?b {; married ?a ?b; married ?b ?a; }
@household ?a ?b ?child {
  @couple ?a ?b; parent ?a ?child; parent ?b ?child; home ?a _:house; home ?b _:house
}
@couple gus hal; @household ann bob cy; @household di ed flo; ! parent ed flo
"""


def read(text):
    return read_kb(text.replace(";", "\n"), "test").document


# The expected sizes come from an independent implementation of the format.
@pytest.mark.parametrize(
    ("text", "expected_symbols", "expected_bits"),
    [
        ("", 0, 1.0),
        ("p", 1, 3.0),
        ("likes ann bob; likes bob ann; likes ann cy", 9, 14.6618),
        ("ann likes bob; bob likes ann; ann likes cy", 9, 14.6618),
        ("bond _:a _:b; bond _:b _:c; _:a", 7, 10.1699),
        ("p a; ! p a; ! q b", 8, 10.1699),
        ("@c ?x ?unused {; p ?x; p ?x; ! p _:l; }; @c a b; @c a b", 16, 31.5687),
        ("@c ?r {; ?r k; }; @d {; @c p; @c p; }; @d; @c q", 12, 27.4167),
        (HOUSEHOLDS, 49, 160.9944),
    ],
)
def test_sizes(text, expected_symbols, expected_bits):
    assert count_tokens(read(text)) == expected_symbols
    assert compute_bits(read(text)) == pytest.approx(expected_bits, abs=1e-4)


def test_equal_calls_in_a_built_document_get_no_refund_for_their_order():
    once, twice = read("@c {; p; }; @c"), read("@c {; p; }; @c")
    twice.calls[0] = twice.calls[0].repeat(2, axis=0)
    longer_block, longer_heads = 2 * math.log2(3 / 2), math.log2(3 / 2) + 1
    assert compute_bits(twice) - compute_bits(once) == pytest.approx(longer_block + longer_heads)
