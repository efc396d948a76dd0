"""Checkpoints, from which a run resumes after it is killed.

A checkpoint is a directory with a JSON manifest and a subdirectory of one `.npz` file for each block.
The manifest's keys, their order and the order of its lists are part of the format, since it has a checksum.
"""

import hashlib
import json
import os
import shutil
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ubercrunch.core.document import Call, Definition
from ubercrunch.distributed.executor import Blocks, Executor, Lines, chain_blocks, group_by_length, map_blocks
from ubercrunch.distributed.rounds import Corpus, RunProgress, RunState
from ubercrunch.errors import InputError
from ubercrunch.formats.base import (
    BLOCK_DIRECTORY_PATTERN,
    CHECKPOINT_STATE_FILE,
    create_block_directory_name,
)
from ubercrunch.search.config import SearchConfig

VERSION = 1
MIN_INTERVAL_SECONDS = 5.0
"""The minimum time before the first checkpoint of a run, and between two checkpoints."""
_SAVED_PROGRESS_FIELDS = "phases_started", "rounds_left", "input_size", "saving"
_SAVED_DEFINITION_FIELDS = "name", "parameters", "locals", "statements", "calls", "exceptions"


class CheckpointStore:
    """Saves and restores the state of one run. Does nothing unless `config.checkpoint` is set."""

    def __init__(self, executor: Executor, corpus: Corpus, config: SearchConfig) -> None:
        self._executor, self._corpus, self._config = executor, corpus, config
        self._directory = Path(os.path.abspath(config.checkpoint)) if config.checkpoint else None
        self._block_directory: Path | None = None
        self._next_save_time = time.monotonic() + MIN_INTERVAL_SECONDS

    def matches_saved_run(self) -> bool:
        """Return whether the directory has a manifest that was saved with these statements and options."""
        if not self._directory:
            return False
        try:
            manifest = json.loads((self._directory / CHECKPOINT_STATE_FILE).read_text())
            return all(manifest[key] == expected for key, expected in self._compute_fingerprint().items())
        except OSError, ValueError, KeyError, TypeError:
            return False

    def restore(self) -> RunState | None:
        """Return the saved state if `config.resume` is set. Raises `InputError` if it is another run's."""
        if not self._directory or not self._config.resume:
            return None
        name = os.fspath(self._config.checkpoint or "")
        try:
            manifest = json.loads((self._directory / CHECKPOINT_STATE_FILE).read_text())
            for key, expected in self._compute_fingerprint().items():
                if manifest[key] != expected:
                    cause = f"the {key} {manifest[key]}, not {expected}"
                    cause = "other statements or rules" if key == "statements" else cause
                    raise InputError(f"this checkpoint was saved with {cause}", name)
            is_intact = manifest.pop("digest") == _hash_json(manifest)
            if not is_intact or not fnmatchcase(manifest["folder"], BLOCK_DIRECTORY_PATTERN):
                raise ValueError(CHECKPOINT_STATE_FILE)
            self._block_directory = directory = self._directory / manifest["folder"]
            offset = manifest["lines"]
            lines = self._executor.persist(Blocks(offset, lambda index: _load_block(directory, index)))
            missing = Blocks(manifest["lacking"], lambda index: _load_block(directory, offset + index))
            definitions = tuple(map(_decode_definition, manifest["definitions"]))
            progress = RunProgress(**dict(zip(_SAVED_PROGRESS_FIELDS, manifest["standing"], strict=True)))
            return RunState(definitions, lines, self._executor.persist(missing), progress)
        except FileNotFoundError:
            raise InputError("there is no complete checkpoint here", name) from None
        except OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile:
            raise InputError("this checkpoint is corrupt; run again without --resume", name) from None

    def save(self, state: RunState) -> None:
        """Replace the checkpoint by `state`, unless the last one is too recent. Write errors are ignored."""
        if not self._directory or time.monotonic() < self._next_save_time:
            return
        directory = self._directory / create_block_directory_name()
        blocks = chain_blocks(state.lines, state.missing)
        manifest = self._compute_fingerprint() | {
            "folder": directory.name,
            "lines": state.lines.count,
            "lacking": state.missing.count,
            "standing": [getattr(state.progress, field) for field in _SAVED_PROGRESS_FIELDS],
            "definitions": [[getattr(d, f) for f in _SAVED_DEFINITION_FIELDS] for d in state.definitions],
        }
        stale_directory: Path | None = directory
        with suppress(OSError):
            directory.mkdir(parents=True)
            self._executor.collect(
                Blocks(blocks.count, lambda i: np.savez(directory / f"{i}.npz", *blocks.read(i).values()))
            )
            manifest["digest"] = _hash_json(manifest)
            (directory / CHECKPOINT_STATE_FILE).write_text(json.dumps(manifest))
            (directory / CHECKPOINT_STATE_FILE).replace(self._directory / CHECKPOINT_STATE_FILE)
            stale_directory, self._block_directory = self._block_directory, directory
        if stale_directory:
            shutil.rmtree(stale_directory, ignore_errors=True)
        self._next_save_time = time.monotonic() + MIN_INTERVAL_SECONDS

    def _compute_fingerprint(self) -> dict[str, Any]:
        """Return the manifest entries that must be equal to resume. Symbol names may differ."""
        config, corpus = self._config, self._corpus
        block_hashes = self._executor.collect(map_blocks(_hash_lines, corpus.statements))
        return {
            "version": VERSION,
            "measure": config.measure,
            "effort": config.effort,
            "seed": config.seed,
            "partition size": config.partition_size or "left open",
            "statements": _hash_json([block_hashes, corpus.first_anonymous, corpus.is_complete]),
        }


def _hash_lines(lines: Lines) -> str:
    digest = hashlib.sha256()
    for table in lines.values():
        digest.update(repr(table.shape).encode())
        digest.update(np.ascontiguousarray(table).data)
    return digest.hexdigest()


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _load_block(directory: Path, index: int) -> Lines:
    with np.load(directory / f"{index}.npz", allow_pickle=False) as tables:
        return group_by_length(tables.values())


def _decode_definition(values: list[Any]) -> Definition:
    name, parameters, local_names, statements, calls, exceptions = values
    calls = tuple(Call(concept, tuple(arguments)) for concept, arguments in calls)
    statements, exceptions = tuple(map(tuple, statements)), tuple(map(tuple, exceptions))
    return Definition(name, tuple(parameters), tuple(local_names), statements, calls, exceptions)
