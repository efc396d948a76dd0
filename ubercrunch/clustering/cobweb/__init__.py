"""Cobweb, CLASSIT, ARACHNE and TWILIX: incremental concept formation over flat records."""
