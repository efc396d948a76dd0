"""One seeded experiment for each system of docs/experience.md.

Each module except `claims` defines `run(corpora: Path, seed: int) -> Iterator[Claim]`.
"""
