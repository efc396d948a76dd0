"""The search for concepts: find analogies, score them, rewrite with the best, and repeat.

Start at `run.run_search`. The main loop is `local_search.LocalSearch`, which alternates `discovery` and
`refinement` on a `state.SearchState`. docs/method.md describes the algorithm.
"""
