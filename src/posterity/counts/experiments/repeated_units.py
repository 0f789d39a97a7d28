"""Detect a column of unit ids that repeat, whose rows `ab` would otherwise treat as independent.

Whatever its name, such a column is nested in the arms: each repeated value stays in one arm, where a
column such as the country occurs in all. Only a column that is named after people counts across arms too.
"""

import re
import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from posterity import columns
from posterity.columns import Codes, ColumnLike, Label
from posterity.counts.experiments.units import HASH_MULTIPLIER, compute_unit_keys
from posterity.errors import InputError
from posterity.partitions import map_partitions

_PERSON = (
    "user|visitor|customer|client|member|account|player|person|subscriber|buyer|shopper|donor|student|"
    "subject|patient|participant|respondent|animal|mouse|rat|cookie|anonymous|anon|distinct|unit"
)
_ID = "id|uid|uuid|guid|key|hash"
PERSON_PATTERN = re.compile(
    rf"(.* )?({_PERSON}) ?(pseudo ?)?({_ID}|no|number|name|code)?|(\w* )?e ?mail|{_ID}"
)
ID_PATTERN = re.compile(rf".* ({_ID})|(session|device)({_ID})")
DECIMAL_PATTERN = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?")

MAX_SAMPLED_IDS = 100_000  # beyond this many, a hash-based sample of the ids is followed through the file
MAX_CROSSING_RATIO = 0.2  # of the observed to the expected number of ids in several arms, if ids are nested
MAX_NESTING_P_VALUE = 1e-3
MIN_EXPECTED_CROSSINGS = 5  # from this many, a column that is not nested is not read further
MIN_IDS_PER_ARM = 3  # fewer values describe the treatment, as a price does, unless the name says "id"
INSPECTED_CELLS = 100

type Hashes = np.typing.NDArray[np.uint64]


@dataclass
class _IdSample:
    """The number of rows of each pair of id and arm, for the ids whose hash is at most `limit`."""

    name: str
    hashes: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    arms: Codes = field(default_factory=lambda: np.zeros(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    limit: int = 2**64 - 1

    def add_rows(self, hashes: Hashes, arms: Codes) -> None:
        """Count further rows."""
        is_sampled = hashes <= self.limit
        hashes, arms = np.append(self.hashes, hashes[is_sampled]), np.append(self.arms, arms[is_sampled])
        counts, order = np.append(self.counts, np.ones(is_sampled.sum())), np.lexsort((arms, hashes))
        hashes, arms = hashes[order], arms[order]
        starts = np.flatnonzero(
            np.append(True, (hashes[1:] != hashes[:-1]) | (arms[1:] != arms[:-1]))[: len(arms)]
        )
        sums = np.add.reduceat(counts[order], starts)
        kept = starts[:MAX_SAMPLED_IDS]
        self.hashes, self.arms, self.counts = hashes[kept], arms[kept], sums[:MAX_SAMPLED_IDS]
        if len(starts) > MAX_SAMPLED_IDS:
            self.limit = int(self.hashes[-1])

    def classify(self) -> bool | None:
        """Return whether the ids are those of units with several rows, or None if that is still unknown."""
        proportions = np.bincount(self.arms, self.counts)
        proportions = proportions[proportions > 0] / self.counts.sum()
        if len(proportions) < 2:
            return None
        _, id_codes, arms_per_id = np.unique(self.hashes, return_inverse=True, return_counts=True)
        sizes, words = np.bincount(id_codes, self.counts), _split_words(self.name)
        if PERSON_PATTERN.fullmatch(words):  # two values are kinds of user, such as new and returning
            return True if sizes.max() > 1 and len(sizes) > 2 else None
        distinct_sizes, frequencies = np.unique(sizes[sizes > 1], return_counts=True)
        log_nested = np.logaddexp.reduce(
            distinct_sizes[:, None] * np.log(proportions), axis=1
        )  # by chance, per id
        expected_crossings = frequencies @ -np.expm1(log_nested)
        if np.count_nonzero(arms_per_id > 1) > MAX_CROSSING_RATIO * expected_crossings:
            is_settled = expected_crossings >= MIN_EXPECTED_CROSSINGS or sizes.mean() > 100
            return False if is_settled else None
        if ID_PATTERN.fullmatch(words):  # one value for each arm is the arm's own id
            return True if sizes.max() > 1 and len(sizes) > len(proportions) else None
        is_significant = frequencies @ log_nested < np.log(MAX_NESTING_P_VALUE)
        return True if is_significant and len(sizes) >= MIN_IDS_PER_ARM * len(proportions) else None


def check_repeated_units(candidates: Mapping[str, ColumnLike], by: ColumnLike) -> None:
    """Raise if one of the file columns in `candidates` identifies units that have several rows."""
    names = sorted(
        candidates,
        key=lambda name: not any(p.fullmatch(_split_words(name)) for p in (PERSON_PATTERN, ID_PATTERN)),
    )
    while names:
        names = _scan_columns({name: candidates[name] for name in names}, by)


def _scan_columns(candidates: dict[str, ColumnLike], by: ColumnLike) -> list[str]:
    """Read the columns, and return those that need a scan of their own because most others were ruled out."""
    samples = {name: _IdSample(name) for name in candidates}
    arm_index: dict[Label, int] = {}
    with closing(map_partitions(_hash_ids, ids=candidates, by=by)) as partitions:  # type: ignore[type-var]
        for partition_index, (hashed, arms) in enumerate(partitions):
            arm_codes = np.array([arm_index.setdefault(arm, len(arm_index)) for arm in arms], np.int64)
            for name, sample in list(samples.items()):
                if name in hashed:
                    sample.add_rows(hashed[name][0], arm_codes[hashed[name][1]])
                if name not in hashed or (verdict := sample.classify()) is False:
                    del samples[name]
                elif verdict and PERSON_PATTERN.fullmatch(_split_words(name)):
                    raise _create_error(name)
            if not samples or (partition_index > 0 and 2 * len(samples) <= len(candidates)):
                return list(samples)
    # Nesting is judged only now: early in a file that is sorted by arm, any column looks nested.
    for name, sample in samples.items():
        if sample.classify():
            raise _create_error(name)
    return []


def _create_error(name: str) -> InputError:
    return InputError(
        f"ids in the column {name!r} repeat, so the rows are not independent and would name false winners; "
        f"give --unit {shlex.quote(name)} to count each once, or --unit none if rows are independent"
    )


def _hash_ids(
    ids: Mapping[str, ColumnLike], by: ColumnLike
) -> tuple[dict[str, tuple[Hashes, Codes]], list[Label]]:
    """Return the hashed ids and arm codes of each column that does not hold decimals, and the arms."""
    arm_codes, arms = columns.encode_labels(by, "by")
    hashed = {}
    for name, column in ids.items():
        cells = columns.get_values(column[:INSPECTED_CELLS], name, as_typed=True)
        if sum(bool(DECIMAL_PATTERN.fullmatch(str(cell))) for cell in cells) <= len(cells) / 4:
            keys, has_id = compute_unit_keys(column)
            is_usable = has_id & (arm_codes >= 0)
            hashed[name] = keys[is_usable].view(np.uint64) * HASH_MULTIPLIER, arm_codes[is_usable]
    return hashed, arms


def _split_words(name: str) -> str:
    """Return "user id" for user_id, userId, User-ID and the like."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
