"""The benchmark command: `python -m tools SUBCOMMAND`.

| Module | Responsibility |
|---|---|
| `__main__` | The entry point, which maps each subcommand to a module of `subjects` |
| `timing`, `tables`, `corpora` | Shared by all subjects: time and memory, Markdown output, input files |
| `subjects` | One module per subcommand |
| `synthetic` | Seeded generators of inputs |
| `oracles` | Independent parsers and reasoners that verify outputs, also used by the tests |
| `experiments` | The experiments of docs/experience.md |
| `compile_kernels`, `picture`, `chromium` | Development utilities |
"""
