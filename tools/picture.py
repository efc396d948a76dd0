"""Draw the README's picture from corpora/: python tools/picture.py > docs/concepts.svg"""

import re
from pathlib import Path

import ubercrunch as uc
from ubercrunch.export.html.diagrams import ConceptRenderer
from ubercrunch.export.html.layout import CHARACTER_WIDTH, draw_text
from ubercrunch.export.html.page import read_asset

CORPORA = Path(__file__).parent.parent / "corpora"
CONCEPT_COUNTS = {"families.kb": 1, "molecules.kb": 2}
"""How many of each corpus's concepts are drawn, from those that save most."""
GAP = 30


def main() -> None:
    drawings = []
    for corpus, count in CONCEPT_COUNTS.items():
        ontology = uc.crunch(CORPORA / corpus, rules=False)
        renderer = ConceptRenderer(ontology._view, has_links=False)
        drawings += [
            (concept, renderer.draw_concept(concept._index)) for concept in ontology.concepts[:count]
        ]
    sizes = [complex(*map(int, re.search(r'width="(\d+)" height="(\d+)"', d).groups())) for _, d in drawings]
    height = max(size.imag for size in sizes) + GAP
    left, parts = GAP / 2, []
    for (concept, drawing), size in zip(drawings, sizes, strict=True):
        width = max(size.real, len(concept.name) * CHARACTER_WIDTH) + GAP
        center = complex(left + width / 2, height / 2)
        corner, caption_position = center - size / 2, center + height / 2 * 1j
        parts += [
            f'<g transform="translate({corner.real:.0f} {corner.imag:.0f})">{drawing}</g>',
            draw_text(caption_position, f"@{concept.name}", "name"),
            draw_text(caption_position + 18j, f"{concept.instance_count} instances", "figures"),
        ]
        left += width
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" class="uc uc-drawing" width="{left + GAP / 2:.0f}" '
        f'height="{height + 38:.0f}" viewBox="0 0 {left + GAP / 2:.0f} {height + 38:.0f}">',
        f"<style>{read_asset('drawing.css')}</style>",
        *parts,
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
