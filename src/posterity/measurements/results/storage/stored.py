"""The parts of a loaded fit. They stand in for a solver's, and refuse whatever needs the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, cast

import numpy as np

from posterity.belief import Belief
from posterity.belief.origin import create_token
from posterity.columns import Label
from posterity.distributions.links import Link, Transform
from posterity.distributions.priors import Prior
from posterity.errors import InputError, Message, NoAnswerError
from posterity.inference.posterior import Posterior
from posterity.measurements.estimands.data_summary import DataSummary
from posterity.measurements.estimation.maximum import Estimates
from posterity.measurements.model.batch import Batch
from posterity.measurements.model.coordinate_system import CoordinateSystem
from posterity.measurements.model.model import Model
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.units import Units
from posterity.measurements.posterior.latent.effects import EffectPosterior
from posterity.measurements.posterior.posteriors import Posteriors
from posterity.measurements.posterior.solution import Solution
from posterity.measurements.results.storage.effects import StoredLevelTable

_MISSING_ROWS = "this needs the rows that were fitted, and a saved fit holds none; fit the data again"


class MissingRowsError(InputError):
    def __init__(self, message: str = _MISSING_ROWS) -> None:
        super().__init__(message)


class _WithoutRows:
    """Whatever attribute a stand-in lacks is derived from the rows."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else MissingRowsError()


@dataclass(frozen=True)
class StoredPrior(Prior):
    """What remains of a prior: its description, and the range that it and the data left to the value."""

    description: str
    support: Link

    def describe(self, name: str, transform: Transform, allowed: Link) -> str:
        return self.description

    def logpdf(self, value: object, transform: Transform) -> NoReturn:
        raise MissingRowsError

    def scale_width(self, factor: float, link: Link) -> NoReturn:
        raise MissingRowsError


@dataclass(eq=False)
class StoredBatch(_WithoutRows):
    """One group's size and units. `ranges` hold the least and greatest value of a curve's predictors."""

    groups: np.ndarray
    n: np.ndarray
    n_below_threshold: np.ndarray
    units: Units
    ranges: Mapping[str, np.ndarray]
    level_table: StoredLevelTable

    def collect_column(self, name: str) -> np.ndarray | None:
        return self.ranges.get(name)


@dataclass(eq=False)
class StoredDataset(_WithoutRows):
    labels: list[Label] | None
    group_sizes: np.ndarray
    unit: str | None
    is_pooled: bool
    has_pooled_column: bool
    in_memory = False
    warnings = ()  # they are among those of each fit

    @property
    def is_grouped(self) -> bool:
        return self.labels is not None

    @property
    def declared_order(self) -> Sequence[Label]:
        return self.labels or ()

    def get_label(self, group_index: int) -> Label:
        return None if self.labels is None else self.labels[group_index]


class StoredModel(Model, _WithoutRows):
    """The coordinates of a model whose priors are all `StoredPrior`, without a likelihood."""

    def __init__(self, specification: Specification, batch: StoredBatch, tie_power: float) -> None:
        CoordinateSystem.__init__(self, specification, cast(Batch, batch))
        self.tie_power = np.array([tie_power])

    def _find_bounds(self) -> dict[str, Link]:
        return {}

    def _find_funnel(self) -> None:
        return None


class StoredPosterior(NamedTuple):
    """The joint posterior over the coordinates `u`, the marginal of each, and that of any latent effects."""

    joint: Posterior
    marginals: Sequence[Belief]
    effects: EffectPosterior | None


class _StoredPosteriors(Posteriors):
    def __init__(self, model: Model, estimates: Estimates, posterior: StoredPosterior | Message) -> None:
        self.model, self.estimates, self.warnings = model, estimates, []
        self.failures = {0: posterior} if isinstance(posterior, Message) else {}
        self._posterior = cast(StoredPosterior, posterior)

    def get_joint(self, group_index: int) -> Posterior:
        return self._posterior.joint

    def get_marginal(self, group_index: int, axis: int) -> Belief:
        return self._posterior.marginals[axis]


class StoredSolution(Solution, _WithoutRows):
    """The solution of one group."""

    sandwich = None

    def __init__(
        self,
        model: Model,
        estimates: Estimates,
        posterior: StoredPosterior | Message,
        warnings: Sequence[str],
        log_evidence: float | None,
        data_summary: DataSummary,
    ) -> None:
        """`posterior` is a message if there is none. The MLE's `log_density` has all its constants."""
        self.model, self.optimizer_estimates, self.token = model, estimates, create_token()
        self.axes = {name: model.names.index(name) for name in model.specification.priors}
        self.log_likelihood_offset, self._log_evidence = np.zeros(1), log_evidence
        self.posteriors = _StoredPosteriors(model, estimates, posterior)
        self._posterior, self.data_summary = posterior, data_summary
        self.warnings = {0: cast(list[Message], list(warnings))} if warnings else {}

    def create_effect_posterior(self) -> EffectPosterior:
        if isinstance(self._posterior, Message):
            raise NoAnswerError(self._posterior)
        return cast(EffectPosterior, self._posterior.effects)

    def compute_log_evidence(self, group_index: int) -> float | None:
        return self._log_evidence
