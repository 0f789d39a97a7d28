"""Results as plain data, for `to_dict` and the command's JSON."""

from posterity import display
from posterity.belief import Belief
from posterity.belief.base import IntervalKind
from posterity.display import Record, TableColumns


def to_records(table_columns: TableColumns) -> list[Record]:
    """Return a table's rows, with its `low` and `high` as one `interval`."""
    lists = {
        name: column if isinstance(column, list) else column.tolist()
        for name, column in table_columns.items()
    }
    lists["interval"] = list(zip(lists.pop("low"), lists.pop("high"), strict=True))
    return display.build_records(lists)


def summarize_belief(belief: Belief, level: float, kind: IntervalKind = "central") -> Record:
    """Return the mean, the median and an interval."""
    return {"mean": belief.mean(), "median": belief.median(), "interval": belief.interval(level, kind=kind)}
