"""The keyword arguments that several public calls share, for type checkers."""

from collections.abc import Hashable, Mapping
from typing import Literal, TypedDict

from numpy.typing import ArrayLike

from posterity.columns import ColumnInput, TableInput
from posterity.measurements.estimands.quantities import LevelOptions
from posterity.measurements.model.building import PriorsLike
from posterity.numerics import Scalar

type LinkName = Literal["logit", "probit", "cloglog", "log", "identity"]
type WeightType = Literal["frequency", "precision", "sampling"]
type ContrastKind = Literal["difference", "ratio"]
type RowWeighting = Literal["observed", "equal"]
type Limit = ColumnInput | Scalar | None


class RowOptions(TypedDict, total=False):
    """What is known about each row."""

    fixed: Mapping[str, object] | None
    weights: ColumnInput | None
    right_censored: ColumnInput | None
    left_censored: ColumnInput | None
    truncated: tuple[Limit, Limit] | None
    exposure: ColumnInput | Scalar | None


class UpdateOptions(RowOptions, total=False):
    pooled: ColumnInput | None
    by: ColumnInput | None
    sigma: ColumnInput | Scalar | None
    data: TableInput | None


class ModelOptions(RowOptions, total=False):
    """Those of `fit`, `compare` and `fit_curve` alike."""

    data: TableInput | None
    priors: PriorsLike
    weight_type: WeightType | None
    zeros: bool
    cured: bool


class FamilyOptions(ModelOptions, total=False):
    """Those of `fit` and `compare`."""

    link: LinkName | None
    threshold: Scalar | None
    pooled: ColumnInput | None


class AveragingOptions(LevelOptions, total=False):
    weights: RowWeighting
    outcome: Hashable


class MarginalOptions(AveragingOptions, total=False):
    by: str | None
    at: Mapping[str, object] | None


class PlotOptions(TypedDict, total=False):
    quantile: ArrayLike
    return_level: ArrayLike
    limit: ArrayLike
    per_year: float | None
    level: float
    name: str
