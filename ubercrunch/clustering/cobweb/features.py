"""Encode records as sparse examples. A feature is a nominal attribute's value, or a numeric attribute."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import batched, chain, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, gather_ranges
from ubercrunch.core.document import is_missing
from ubercrunch.core.hierarchy_data import NONE, Floats
from ubercrunch.errors import InputError

type Record = Mapping[Any, Any]
type Integers = NDArray[np.int64]

NUMPY_SCALAR_TYPES = np.str_, np.bool_, np.integer, np.floating
MAX_MAGNITUDE = 1e140
"""Sums of the squares of larger numbers could overflow."""
_BLOCK_SIZE = 256
"""Records are encoded in blocks, so that most values already have a feature when they are looked up."""
_MIN_SCALE = 1e-145
"""The square of a smaller scale could underflow."""
_MIN_SCALE_RATIO = 1e-60
"""Relative to the standard deviation. The square of a number divided by a smaller scale could overflow."""


def compute_offsets(counts: Any) -> Integers:
    """Return the CSR offsets of rows whose lengths are `counts`."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def expand_offsets(offsets: Integers) -> Integers:
    """Return the row index of each item of a CSR array."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def gather_rows(offsets: Integers, rows: Any) -> tuple[Integers, Integers]:
    """Return the CSR offsets of a copy of `rows`, and the source index of each of its items."""
    return compute_offsets(offsets[rows + 1] - offsets[rows]), gather_ranges(offsets, rows)[1]


@dataclass(frozen=True)
class Examples:
    """A CSR matrix. Example i has the distinct features `features[offsets[i] : offsets[i + 1]]`."""

    offsets: Integers
    features: Ids
    numbers: Floats
    """Parallel to `features`: the value of a numeric feature, or NaN for a nominal one."""

    @classmethod
    def from_lists(cls, examples: Iterable[tuple[Sequence[int], Sequence[float]]]) -> Examples:
        """Build the matrix from a `(features, numbers)` pair for each example."""
        rows = list(examples)
        return cls(
            compute_offsets([len(features) for features, _ in rows]),
            np.fromiter(chain.from_iterable(features for features, _ in rows), np.int32),
            np.fromiter(chain.from_iterable(numbers for _, numbers in rows), np.float64),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """Stack the rows of `parts`."""
        parts = [cls.from_lists([]), *parts]
        return cls(
            compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.numbers for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def slice_rows(self, start: int, stop: int) -> Examples:
        """Return the examples in `[start, stop)`."""
        if start == 0 and stop >= len(self):
            return self
        offsets = self.offsets[start : stop + 1]
        return self._take_cells(offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def take_rows(self, rows: Integers) -> Examples:
        """Return the examples whose indices are `rows`."""
        return self._take_cells(*gather_rows(self.offsets, rows))

    def filter_cells(self, mask: NDArray[np.bool_]) -> Examples:
        """Return the same examples with only the cells where `mask` is true."""
        return self._take_cells(compute_offsets(mask)[self.offsets], mask)

    def merge_cells(self, other: Examples) -> Examples:
        """Return each example followed by the cells of the same row of `other`."""
        order = np.argsort(
            np.append(expand_offsets(self.offsets), expand_offsets(other.offsets)), stable=True
        )
        features, numbers = np.append(self.features, other.features), np.append(self.numbers, other.numbers)
        return Examples(self.offsets + other.offsets, features[order], numbers[order])

    def _take_cells(self, offsets: Integers, cells: Any) -> Examples:
        return Examples(offsets, self.features[cells], self.numbers[cells])

    def sort_numeric_cells(self) -> Integers:
        """Return the indices of the numeric cells, sorted by feature and then by value."""
        cells = np.flatnonzero(~np.isnan(self.numbers))
        return cells[np.lexsort((self.numbers[cells], self.features[cells]))]

    def to_arrays(self) -> tuple[Integers, Ids, Floats]:
        """Return the three arrays in the dtypes that the kernels are compiled for."""
        return (
            np.ascontiguousarray(self.offsets, np.int64),
            np.ascontiguousarray(self.features, np.int32),
            np.ascontiguousarray(self.numbers, np.float64),
        )


class FeatureEncoder:
    """Assigns feature ids to attribute values. A number is numeric unless its attribute is in `nominal`.

    >>> encoder = FeatureEncoder()
    >>> encoder.encode([{"fur": True, "legs": 4}, {"fur": False, "legs": 2}], grow=True).features.tolist()
    [0, 1, 2, 1]
    """

    def __init__(self, nominal: Iterable[Hashable] = (), pairs: Iterable[tuple[Any, Hashable]] = ()) -> None:
        """`pairs` are the initial features, as `list_pairs` returns them."""
        self.nominal = dict.fromkeys(nominal)
        self.attributes: list[Hashable] = []
        self.attribute_indices: list[int] = []
        """By feature: the index of its attribute in `attributes`."""
        self.values: list[Hashable] = []
        """By feature: its nominal value, or None if it is numeric."""
        self._features_by_attribute: dict[Hashable, list[int]] = {}
        self._nominal_features: dict[tuple[Hashable, Hashable], int] = {}
        self._numeric_features: dict[Hashable, int] = {}
        for attribute, value in pairs:
            self.add_feature(attribute, value)

    def get_attribute(self, feature: int) -> Hashable:
        """Return the attribute that `feature` belongs to."""
        return self.attributes[self.attribute_indices[feature]]

    def get_features(self, attribute: Hashable) -> list[int]:
        """Return the features of `attribute`, in ascending order."""
        return list(self._features_by_attribute.get(attribute, ()))

    def list_pairs(self) -> list[tuple[Hashable, Hashable]]:
        """Return the `(attribute, value)` of each feature."""
        return [(self.get_attribute(feature), value) for feature, value in enumerate(self.values)]

    def intern_feature(self, attribute: Hashable, value: Hashable) -> int:
        """Return the feature of `value`, adding it if it is new. A number or None gives the numeric one."""
        if value is None or self._is_numeric(attribute, value):
            feature = self._numeric_features.get(attribute)
            return self.add_feature(attribute, None) if feature is None else feature
        if (feature := self._nominal_features.get((attribute, value))) is not None:
            return feature
        return self.add_feature(attribute, value.item() if isinstance(value, NUMPY_SCALAR_TYPES) else value)

    def add_feature(self, attribute: Hashable, value: Hashable) -> int:
        """Add a feature that does not exist yet, and return its id."""
        feature = len(self.values)
        siblings = self._features_by_attribute.setdefault(attribute, [])
        if not siblings:
            self.attributes.append(attribute)
        self.attribute_indices.append(
            self.attribute_indices[siblings[0]] if siblings else len(self.attributes) - 1
        )
        siblings.append(feature)
        self.values.append(value)
        if value is None:
            self._numeric_features[attribute] = feature
        else:
            self._nominal_features[attribute, value] = feature
        return feature

    def encode(self, records: Iterable[Record], grow: bool) -> Examples:
        """Return the examples of flat `records`. Unseen values are added if `grow`, and else are missing."""
        blocks = enumerate(batched(records, _BLOCK_SIZE, strict=False))
        parts = [self._encode_block(block, grow, _BLOCK_SIZE * index) for index, block in blocks]
        return parts[0] if len(parts) == 1 else Examples.concatenate(parts)

    def _encode_block(self, records: Sequence[Record], grow: bool, first_row: int) -> Examples:
        try:
            ids = list(map(self._nominal_features.get, _iter_cells(records), repeat(NONE)))
        except TypeError:
            _check_hashable(records, first_row)
            raise
        features, numbers = np.array(ids, np.int32), np.full(len(ids), np.nan)
        examples = Examples(compute_offsets(list(map(len, records))), features, numbers)
        if NONE not in ids:
            return examples
        misses, cells = np.flatnonzero(features == NONE), list(_iter_cells(records))
        encoded_cells = [self._encode_cell(*cells[index], grow) for index in misses.tolist()]
        features[misses], numbers[misses] = zip(*encoded_cells, strict=True)
        return examples if (is_encoded := features != NONE).all() else examples.filter_cells(is_encoded)

    def _encode_cell(self, attribute: Hashable, value: Any, grow: bool) -> tuple[int, float]:
        """Return the feature of `value`, or NONE, and its number, or NaN."""
        numeric = self._numeric_features.get(attribute)
        if numeric is not None and type(value) in (float, int) and -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
            return numeric, value
        if type(value) is str:
            feature = self._nominal_features.get((attribute, value), NONE)
            return self.add_feature(attribute, value) if grow and feature == NONE else feature, math.nan
        if is_missing(value):
            return NONE, math.nan
        if not self._is_numeric(attribute, value):
            return self.intern_feature(attribute, value) if grow else NONE, math.nan
        check_magnitude(attribute, value.item() if isinstance(value, np.generic) else value)
        if numeric is None:
            numeric = self.add_feature(attribute, None) if grow else NONE
        return numeric, float(value)

    def _is_numeric(self, attribute: Hashable, value: object) -> bool:
        is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)
        return is_number and attribute not in self.nominal


def check_magnitude(attribute: Hashable, number: Any) -> None:
    """Raise `InputError` if the absolute value of `number` exceeds `MAX_MAGNITUDE`."""
    if not -MAX_MAGNITUDE <= number <= MAX_MAGNITUDE:
        raise InputError(f"a value of {attribute!r} is too large: numbers must be within ±{MAX_MAGNITUDE}")


def _iter_cells(records: Sequence[Record]) -> Iterable[tuple[Hashable, Any]]:
    return chain.from_iterable([record.items() for record in records])


def _check_hashable(records: Sequence[Record], first_row: int) -> None:
    for row, record in enumerate(records, first_row):
        for attribute, value in record.items():
            try:
                hash(value)
            except TypeError:
                cause = f"{attribute!r} of row {row} holds a {type(value).__name__}, which is not hashable"
                raise InputError(f"{cause}; use Labyrinth for nested records") from None


class FeatureStatistics(NamedTuple):
    """The features that occur in a category, ascending. A nominal one has NaN as its mean and deviation."""

    features: Ids
    counts: Ids
    means: Floats
    deviations: Floats


def compute_scales(root: FeatureStatistics, batch: Examples, sample: Examples, feature_count: int) -> Floats:
    """Return each feature's standard deviation over `root` and `batch`, or 0 if it is constant.

    The interdecile range of `sample` replaces it where that is smaller, so that outliers do not inflate it.
    """
    deviations = _compute_deviations(root, batch, feature_count)
    cells = sample.sort_numeric_cells()
    features, starts, counts = np.unique(sample.features[cells], return_index=True, return_counts=True)
    numbers, ranges = sample.numbers[cells], np.zeros(feature_count)
    ranges[features] = numbers[starts + counts - 1 - counts // 10] - numbers[starts + counts // 10]
    scales = np.where(ranges > 0, ranges.clip(_MIN_SCALE_RATIO * deviations, deviations), deviations)
    return np.where(scales > _MIN_SCALE, scales, 0.0)


def _compute_deviations(root: FeatureStatistics, batch: Examples, feature_count: int) -> Floats:
    root_mask, batch_mask = ~np.isnan(root.means), ~np.isnan(batch.numbers)
    features = np.concatenate([root.features[root_mask], batch.features[batch_mask]])
    counts = np.concatenate([root.counts[root_mask], np.ones(batch_mask.sum())])
    means = np.concatenate([root.means[root_mask], batch.numbers[batch_mask]])
    origins = np.zeros(feature_count)
    origins[features] = means  # Shifted by one of its values, a constant has a deviation of exactly 0.
    means -= origins[features]
    totals = np.maximum(np.bincount(features, counts, feature_count), 1)
    squares = (means - (np.bincount(features, counts * means, feature_count) / totals)[features]) ** 2
    squares[: root_mask.sum()] += root.deviations[root_mask] ** 2
    return np.sqrt(np.bincount(features, counts * squares, feature_count) / totals)
