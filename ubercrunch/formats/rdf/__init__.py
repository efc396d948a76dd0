"""RDF in six syntaxes. A triple is `predicate subject object`, with each term in N-Triples syntax."""
