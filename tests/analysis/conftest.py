import pytest

from ubercrunch.core.expansion import ExpansionCache, assign_hidden_symbols, expand
from ubercrunch.formats.kb.reader import read_kb


@pytest.fixture
def build_cache():
    """A function from the text of an ontology, with `;` for newlines, to its expansion cache."""

    def parse_text(text):
        document = assign_hidden_symbols(read_kb(text.replace(";", "\n"), "test").document)
        return ExpansionCache(document, expand(document))

    return parse_text
