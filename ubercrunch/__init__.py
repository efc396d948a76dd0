"""Find the concepts and rules in relational data by compressing it, losslessly.

>>> import ubercrunch as uc
>>> couples = [(f"a{i}", f"b{i}") for i in range(40)]
>>> kb = uc.read([line for a, b in couples for line in [("husband", a, b), ("wife", b, a)]])
>>> ontology = uc.crunch(kb)
>>> [concept.name for concept in ontology.concepts]
['husband+wife']
>>> ontology.expand() == kb
True
"""

from ubercrunch import errors as errors
lazy from ubercrunch.api.analysis import Analogy, Anomalies, Anomaly, Expectation, analogies, anomalies
lazy from ubercrunch.api.data import discretize
lazy from ubercrunch.api.estimators import Cobweb, ConceptFeatures, Labyrinth
lazy from ubercrunch.api.graphs import Subgraph, from_igraph, from_networkx, to_igraph, to_networkx
lazy from ubercrunch.api.knowledge_base import KnowledgeBase, from_records, read, to_records
lazy from ubercrunch.api.ontology import (
    Concept,
    Explanation,
    Instance,
    Ontology,
    Rule,
    ShardedOntology,
    expand_to,
    load,
)
lazy from ubercrunch.api.pickling import load_estimator
lazy from ubercrunch.api.pipeline import cluster, crunch, predict
lazy from ubercrunch.clustering.attached import Hierarchy
lazy from ubercrunch.clustering.labyrinth.matching import match_composites
lazy from ubercrunch.clustering.prediction import Prediction
lazy from ubercrunch.core.cost import Size
lazy from ubercrunch.core.document import Anonymous, Parameter
lazy from ubercrunch.errors import ClusterError, InputError, OptionError, OutputError, UbercrunchError
lazy from ubercrunch.search.config import Progress, Unused

__all__ = [
    "Analogy",
    "Anomalies",
    "Anomaly",
    "Anonymous",
    "ClusterError",
    "Cobweb",
    "Concept",
    "ConceptFeatures",
    "Expectation",
    "Explanation",
    "Hierarchy",
    "InputError",
    "Instance",
    "KnowledgeBase",
    "Labyrinth",
    "Ontology",
    "OptionError",
    "OutputError",
    "Parameter",
    "Prediction",
    "Progress",
    "Rule",
    "ShardedOntology",
    "Size",
    "Subgraph",
    "UbercrunchError",
    "Unused",
    "analogies",
    "anomalies",
    "cluster",
    "crunch",
    "discretize",
    "expand_to",
    "from_igraph",
    "from_networkx",
    "from_records",
    "load",
    "load_estimator",
    "match_composites",
    "predict",
    "read",
    "to_igraph",
    "to_networkx",
    "to_records",
]
