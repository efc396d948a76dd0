import pytest

from ubercrunch.analysis.savings import attribute_savings

PAIR = "@pair ?a ?b {;p ?a ?b;q ?b ?a;};"
WHOLE = "@whole ?a ?b ?c {;@pair ?a ?b;@pair ?b ?c;r ?a ?c;};"


def format_calls(name, arity, count):
    return "".join(f"@{name} {' '.join(f'{name}{i}_{j}' for j in range(arity))};" for i in range(count))


def test_symbol_savings_are_proportional_to_top_level_calls(build_cache):
    # A call of @pair saves 3 and its definition costs 9; for @whole these are 11 and 13.
    cache = build_cache(PAIR + WHOLE + format_calls("pair", 2, 10) + format_calls("whole", 3, 5))
    assert attribute_savings(cache, 63, in_bits=False) == pytest.approx([21, 42])


@pytest.mark.parametrize("in_bits", [False, True])
def test_concept_without_top_level_calls_has_no_saving(build_cache, in_bits):
    assert attribute_savings(
        build_cache(PAIR + WHOLE + format_calls("whole", 3, 50)), 7, in_bits=in_bits
    ) == [0, 7]


def test_constant_arguments_save_symbols_but_few_bits(build_cache):
    text = PAIR + "@const ?a {;s ?a k l m;};" + format_calls("pair", 2, 50) + format_calls("const", 1, 50)
    assert attribute_savings(build_cache(text), 100, in_bits=True)[1] < 10
    assert min(attribute_savings(build_cache(text), 100, in_bits=False)) > 40


def test_overlapping_calls_split_a_statement(build_cache):
    definitions = (
        "@one ?a {;p ?a k k;q ?a k k;};@two ?a {;p ?a k k;r ?a k k;};@three ?a {;s ?a k k;t ?a k k;};"
    )
    text = definitions + "".join(f"@one e{i};@two e{i};@three e{i};" for i in range(10))
    assert attribute_savings(build_cache(text), 110, in_bits=False) == pytest.approx([30, 30, 50])


def test_rule_is_credited_with_its_derived_statements_less_its_text_and_exceptions(build_cache):
    # The rule derives 9 statements of 3 symbols. Its text has 7 symbols, and its exception 4.
    rule = "s ?b ?a :- r ?a ?b;! s y0 x0;" + "".join(f"r x{i} y{i};" for i in range(10))
    cache = build_cache(PAIR + format_calls("pair", 2, 10) + rule)
    assert attribute_savings(cache, 37, in_bits=False) == pytest.approx([21, 16])


@pytest.mark.parametrize("in_bits", [False, True])
@pytest.mark.parametrize("statements", ["", "r a b"])
def test_rules_that_derive_nothing_share_the_loss(build_cache, statements, in_bits):
    cache = build_cache(PAIR + "s ?a :- t ?a;u ?a :- t ?a;" + statements)
    assert attribute_savings(cache, -8, in_bits=in_bits) == [0, -4, -4]
