"""The explorer, as a reader meets it in headless Chromium."""

import json
import random
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import ubercrunch as uc
from ubercrunch.core.document import Anonymous, Parameter
from ubercrunch.export.html import page as page_writer
from ubercrunch.export.html.diagrams import get_concept_url
from ubercrunch.formats.kb.tokenizer import format_token

HOUSEHOLDS = """
@couple ?a ?b {
  married ?a ?b
  married ?b ?a
}
@house+hold ?a ?b ?child {
  @couple ?a ?b
  parent ?a ?child
  parent ?b ?child
  home ?a _:house
}
@couple gus hal
@house+hold ann bob cy
@house+hold di ed flo
! parent ed flo
"""


def read_rows(page, section):
    page.wait_for_selector(f"[aria-label={section}]")
    return page.eval_on_selector_all(
        f"[aria-label={section}] tbody tr",
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))",
    )


def test_from_the_overview_to_a_concept_and_its_parts(visit, load):
    ontology = load(HOUSEHOLDS)
    page = visit(ontology)
    assert f"{ontology.before.symbols} → {ontology.after.symbols}" in page.inner_text(".facts")
    assert f"{ontology.concept('house+hold').saving:.0f}" in page.inner_text(".concepts tr:has-text('hold')")
    assert page.inner_text(".instances td") == "! parent ed flo"
    page.click(".uc-tiers a:has-text('hold')")
    expect(page.locator("h1")).to_have_text("@house+hold")
    names = sorted(page.locator("figure .name").all_text_contents())
    assert names == ["?a", "?b", "?child", "_:house"]
    assert "\n  @couple ?a ?b\n  parent ?a ?child\n" in page.inner_text("pre")
    assert [row[:4] for row in read_rows(page, "Exceptions")] == [["! parent ed flo", "di", "ed", "flo"]]
    page.click("[aria-label=Parts] a")
    expect(page.locator("[aria-label='Used by'] a")).to_have_text("@house+hold")
    assert read_rows(page, "Instances") == [["gus", "hal"], ["ann", "bob"], ["di", "ed"]]
    page.go_back()
    page.reload()
    expect(page.locator("h1")).to_have_text("@house+hold")
    page.goto(page.url + "s")
    expect(page.locator("h1")).to_have_text("There is no concept @house+holds")


def test_keyboard_navigation(visit, load):
    page = visit(load(HOUSEHOLDS))
    page.keyboard.type("/FLO")
    expect(page.locator("h1")).to_have_text("Search for “FLO”")
    assert page.inner_text("[role=status]") == "0 concepts by name, 1 by symbol."
    page.keyboard.press("Enter")
    assert [row[1:4] for row in read_rows(page, "Instances")] == [["di", "ed", "flo"]]
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("@couple")
    page.keyboard.type("/coup")
    expect(page.locator("[role=status]")).to_have_text("1 concept by name, 0 by symbol.")


def test_dark_theme_and_narrow_viewport(visit, load):
    page = visit(load(HOUSEHOLDS.replace("house+hold", "house" * 30)))
    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", "rgb(21, 24, 29)")
    page.click("#theme")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.set_viewport_size({"width": 320, "height": 600})
    for fragment, title in [
        ("#tiers", "Tiers"),
        ("#", "2 concepts"),
        (get_concept_url("house" * 30), "@house"),
    ]:
        page.evaluate("fragment => location.hash = fragment", fragment)
        expect(page.locator("h1")).to_contain_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_markup_in_symbols_is_escaped(visit, load):
    symbols = ["</script><b id=x>", "<b id=x>'&amp;", "a\nb", "$data", "\ud800"]
    name, tokens = "<u>&with=%41", list(map(json.dumps, symbols))
    body = "".join(f"{token} ?<u> ?b\nsays ?b {token}\n" for token in tokens)
    ontology = load(f"@{name} ?<u> ?b {{\n{body}}}\n" + "".join(f"@{name} {t} z\n" for t in tokens))
    page = visit(ontology)
    assert page.locator("#x, u").count() == 0
    page.click(".card")
    assert sorted(row[0] for row in read_rows(page, "Instances")) == sorted(map(format_token, symbols))
    assert page.inner_text("h1") == f"@{name}"
    assert 'says "</script><b id=x>"' in page.locator("figure text").all_text_contents()
    assert page.locator("#x, u").count() == 0
    page.click("td a:has-text('script')")
    expect(page.locator(".hits td").last).to_have_text('"</script><b id=x>"')


def test_samples_are_labeled_and_search_covers_omitted_rows(visit, load, monkeypatch):
    calls = "".join(f"@pair a{n:04} b{n:04}\n" for n in range(1500))
    ontology = load(f"@pair ?a ?b {{\nlikes ?a ?b\nknows ?b ?a\n}}\n{calls}! likes a1499 b1499")
    page = visit(ontology, get_concept_url("pair"))
    assert read_rows(page, "Instances")[0] == ["! likes a1499 b1499", "a1499", "b1499"]
    assert "A sample: 1,000 of 1,500 instances" in page.inner_text("main")
    page.click("[aria-label=Instances] button")
    assert len(read_rows(page, "Instances")) == 250
    page.fill("#search", "a0")
    expect(page.locator(".hits td").last).to_contain_text("and 997 more")
    assert "A sample" not in page.inner_text("main")

    monkeypatch.setattr(page_writer, "_MAX_DATA_BYTES", 6000)
    monkeypatch.setattr(page_writer, "_MIN_SYMBOL_BUDGET", 10)
    page = visit(ontology, "#search=a0")
    assert "A sample: the search covers only some" in page.inner_text("main")
    packed = page.locator("script[id]").all_text_contents()
    assert 2000 < sum(map(len, packed)) <= 6000


@pytest.mark.parametrize("text", ["", "likes ann bob"])
def test_no_concepts(visit, load, text):
    assert visit(load(text)).inner_text("h1") == "0 concepts, 0.0% fewer bits"


def make_random_ontology(rng, is_relation_second):
    def generate_statement(terms, relations=("r", "s", "t")):
        line = [rng.choice(relations), *rng.choices(terms, k=rng.randint(1, 3))]
        return " ".join([line[1], line[0], *line[2:]] if is_relation_second else line)

    def generate_call(terms):
        concept = rng.randrange(len(arities))
        return " ".join([f"@c{concept}", *rng.choices(terms, k=arities[concept])])

    arities, lines, entities = [], [], [*"abcdef", '"<b> &"']
    for concept in range(5):
        parameters = [f"?p{n}" for n in range(rng.randint(1, 3))]
        terms = [*parameters, *parameters, "k", "_:x"]
        body = [generate_statement([p]) for p in parameters] + [
            generate_statement(terms, ("r", "s", "?p0")) for _ in range(2)
        ]
        body += [generate_call(terms) for _ in range(2) if arities]
        body += [f"! {generate_statement(parameters)}" for _ in range(2)]
        lines += [f"@c{concept} {' '.join(parameters)} {{", *body, "}"]
        arities.append(len(parameters))
    return "\n".join(
        lines
        + [generate_call(entities) for _ in range(10)]
        + [f"! {generate_statement(entities)}" for _ in range(25)]
    )


@pytest.mark.parametrize("seed", range(4))
def test_instances_and_missing_statements_agree_with_the_library(visit, load, seed):
    ontology = load(make_random_ontology(random.Random(seed), is_relation_second=seed % 2))
    page, held, lacks_seen = visit(ontology), set(ontology.expand()), 0
    for concept in ontology.concepts:
        expected = []
        for arguments, hidden in concept.instances():
            values = {Parameter(n): v for n, v in arguments.items()}
            values |= {Anonymous(n): v for n, v in hidden.items()}
            made = {tuple(values.get(term, term) for term in line) for line in concept.expansion()}
            lacks = sorted(" ".join(["!", *map(format_token, line)]) for line in made - held)
            expected.append((list(map(format_token, values.values())), lacks))
            lacks_seen += len(lacks)
        page.evaluate("fragment => location.hash = fragment", get_concept_url(concept.name))
        expect(page.locator("h1")).to_have_text(f"@{concept.name}")
        page.wait_for_selector("[aria-label=Instances]")
        page.eval_on_selector("[aria-label=Instances] button", "more => more.hidden || more.click()")
        found = [
            [re.sub(r"(_:\w+) \(.*?\)", r"\1", cell) for cell in row] for row in read_rows(page, "Instances")
        ]
        if not any(lacks for _, lacks in expected):
            found = [["", *row] for row in found]
        assert sorted((row[1:], sorted(row[0].splitlines())) for row in found) == sorted(expected)
    assert lacks_seen


CORPORA = Path(__file__).parents[3] / "corpora"
MARKUP = "<img src=x onerror=alert(1)>"


def test_table_opens_on_expandable_categories(visit):
    page = visit(uc.cluster(CORPORA / "animals.csv"))
    assert page.inner_text("h1") == "Categories of records"
    assert "trout, cod, pike, herring" in page.text_content("svg")
    birds = page.locator("summary", has_text="class=bird")
    assert page.locator(".categories", has_text="emu").count() == 0
    birds.click()
    page.locator(".categories li li li", has_text="emu").first.wait_for()


def test_a_concept_leads_to_its_hierarchy(visit):
    page = visit(uc.cluster(CORPORA / "families.kb"), "#concept=husband+wife")
    page.click("text=The categories of its instances")
    page.wait_for_selector("section[aria-label=Components]")
    assert page.inner_text("h1") == "Categories of @husband+wife"
    assert "C0: 19" in page.text_content("section[aria-label=Instances] svg")


def test_markup_in_category_values_is_escaped(visit):
    page = visit(uc.cluster([{MARKUP: MARKUP}, {MARKUP: "b"}] * 2))
    assert f"{MARKUP}={MARKUP}" in page.inner_text(".categories")
    assert page.locator("img").count() == 0


RULES = """
"<img src=x>" ?c ?p :- parent ?p ?c
sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b
parent ann gus
! sibling gus cy
"""


def test_overview_lists_rules_and_separates_their_exceptions(visit, load):
    page = visit(load(HOUSEHOLDS + RULES))
    assert page.inner_text("h1").startswith("2 concepts, 2 rules, ")
    rows = [row.locator("td").all_inner_texts()[:6] for row in page.locator(".uc-rules tbody tr").all()]
    assert sorted(rows) == [
        ["1", '"<img src=x>" ?c ?p :- parent ?p ?c', "inverse", "4", "0", "1.000"],
        ["2", "sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b", "", "1", "1", "0.500"],
    ]
    assert page.locator("img").count() == 0
    assert "Derived by rules\n5\nLeft plain\n1\nExceptions\n2" in page.inner_text(".facts")
    assert read_rows(page, "'Exceptions to rules'") == [["! sibling gus cy"]]
    assert read_rows(page, "'Other exceptions at the top level'") == [["! parent ed flo"]]


def test_notebook_view_lists_rules(load):
    html = load(RULES)._repr_html_()
    assert "Concepts: 0. Rules: 2. Statements: 2." in html
    assert "&lt;img src=x&gt;" in html and "<img" not in html
    assert "<td>inverse</td>" in html
