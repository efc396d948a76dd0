"""Drawings, as notebooks get them."""

import re
from itertools import combinations
from xml.etree import ElementTree

import pytest

RING = "".join(
    f"carbon _:a{n}\naromatic _:a{n} _:a{(n + 1) % 6}\naromatic _:a{(n + 1) % 6} _:a{n}\n" for n in range(6)
)


def parse_svgs(displayed):
    return [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", displayed._repr_html_())]


def find_by_class(picture, style):
    return [part for part in picture.iter() if style in part.get("class", "").split()]


def list_texts(picture, style):
    return sorted(part.text for part in find_by_class(picture, style))


def get_position(part):
    return complex(float(part.get("x")), float(part.get("y")))


@pytest.fixture
def draw_concept(load):
    return lambda body, head="?a": parse_svgs(load(f"@c {head} {{\n{body}\n}}").concept("c"))[0]


def test_a_ring_is_a_regular_hexagon(draw_concept):
    picture = draw_concept(RING, head="")
    atoms = list(map(get_position, find_by_class(picture, "element-C")))
    distances = sorted(abs(a - b) for a, b in combinations(atoms, 2))
    assert [d / distances[0] for d in distances] == pytest.approx([1] * 6 + [3**0.5] * 6 + [2] * 3, rel=0.05)
    assert (len(find_by_class(picture, "bond")), len(find_by_class(picture, "partial"))) == (12, 6)


def test_charges_and_open_atoms(draw_concept):
    picture = draw_concept("N _:n\ncharge=1 _:n\nO _:o\n~double _:n _:o\n~single ?a _:n")
    assert list_texts(picture, "atom") == ["*", "N+", "O"]
    assert (list_texts(picture, "slot"), len(find_by_class(picture, "bond"))) == (["?a"], 3)


def test_bonds_between_non_atoms_are_not_a_molecule(draw_concept):
    picture = draw_concept("person ?a\nsingle ?a _:b\nsingle _:b ?a")
    assert (list_texts(picture, "type"), list_texts(picture, "label"), find_by_class(picture, "head")) == (
        ["person"],
        ["single"],
        [],
    )


def test_a_record_is_one_box(draw_concept):
    picture = draw_concept(
        "".join(f"k{n} ?a yes\n" for n in range(7)) + "legs ?a ?n\ntype ?a Bird\neats cat ?a", "?a ?n"
    )
    assert len(picture.findall("rect")) == 1
    assert (list_texts(picture, "type"), list_texts(picture, "open")) == (["Bird"], ["legs ?n"])
    assert list_texts(picture, "fixed") == [*(f"k{n} yes" for n in range(7)), "← eats cat"]


def test_long_statements_and_exceptions(draw_concept):
    picture = draw_concept("gives ?a _:b cake\n! likes ?a _:b")
    assert list_texts(picture, "name") == ["?a", "_:b", "cake", "gives"]
    assert list_texts(picture, "label") == ["1", "2", "3", "likes"]
    assert [part.text for part in find_by_class(picture, "excepted") if part.tag == "text"] == ["likes"]


@pytest.mark.parametrize("leaves", [3, 5, 12])
def test_boxes_of_a_star_do_not_overlap(draw_concept, leaves):
    picture = draw_concept(
        "".join(f"has ?a _:x{n}\ntype _:x{n} Long_Kind_Of_Sensor_{n}\n" for n in range(leaves))
    )
    boxes = [
        (get_position(r), complex(float(r.get("width")), float(r.get("height"))))
        for r in picture.iter("rect")
    ]
    assert len(boxes) == leaves + 1
    for (a, a_size), (b, b_size) in combinations(boxes, 2):
        gaps = (b - a - a_size, a - b - b_size)
        assert max(side for gap in gaps for side in (gap.real, gap.imag)) > 0


def test_a_large_concept_is_sampled(load):
    chain = "".join(f"next _:n{n} _:n{n + 1}\n" for n in range(250))
    html = load(f"@c {{\n{chain}}}").concept("c")._repr_html_()
    assert "A sample: 191 more statements are not drawn" in html
    assert "… and 50 more lines" in html


def test_an_ontology_shows_its_taxonomy_with_the_names_of_rows(load):
    ontology = load(
        "@animal ?x {\nbreathes=yes ?x\neats=yes ?x\n}\n@bird ?x {\n@animal ?x\nwings=2 ?x\n}\n"
        "@pair ?x ?y {\n@bird ?x\n@bird ?y\n@animal ?x\nmates ?x ?y\n}\n"
        "@pair _:1 _:2\n@animal _:3\nname=wren _:1\nname=<i>x _:4\nname=swan _:2\nname=cat _:3"
    )
    graph = parse_svgs(ontology)[0]
    assert list_texts(graph, "name") == ["@animal", "@bird", "@pair"]
    assert [link.get("class") for link in find_by_class(graph, "link")] == ["link", "link part"]
    assert "wren, swan" in list_texts(graph, "examples")
    assert "<script" not in ontology._repr_html_() and "href" not in ontology._repr_html_()
