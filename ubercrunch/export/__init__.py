"""An ontology for other tools: a module per export, and one table of them."""
