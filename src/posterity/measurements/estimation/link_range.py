"""Refuse random effects that a link carries out of the parameter's range, as identity may for counts.

The likelihood is zero beyond such a bound. A row that is probable at the bound, such as a count of 0, thus
makes the integrand of its effects discontinuous, and then neither quadrature nor Newton's method converges.
"""

import numpy as np
from scipy import special

from posterity.distributions.links import UNIT
from posterity.errors import InputError, Message, Option
from posterity.measurements.data.summary import EXACT
from posterity.measurements.model.link import LinkedFamily, find_linked_family
from posterity.measurements.model.model import Model

_MAX_DISCONTINUITY = 0.03  # the effects' mass beyond a bound, times the step in a row's probability there
_BOUND_OFFSETS = -1e-12, 1e-12  # of the predictor, between which that step is measured


def check_link_range(model: Model, q: np.ndarray) -> None:
    """Raise an `InputError` if, at the point `q` of a single group, the random effects cross a bound."""
    specification, linked = model.specification, find_linked_family(model.family)
    if linked is None or not model.family.discrete:  # a continuous density falls to zero at the bound
        return
    (name,), units = linked.main_names, model.batch.units.take(0)
    blocks = [b for b in specification.latent_blocks if b.grouping and b.parameter.name == name]
    coefficients = model.name_coefficients(model.group_indices, list(q.T))
    index = model.family.names.index(name)
    for rows in (rows for rows in model.batch.observations if blocks and rows.key == EXACT):
        columns = {key: values for key, values in rows.columns.items() if key in specification.columns}
        parameters = specification.compute_parameters(coefficients, columns, units)
        before, predictor, after = parameters[:index], parameters[index], parameters[index + 1 :]
        sd = np.sqrt(sum(block.compute_variance(coefficients, columns, units) for block in blocks))
        for sign, bound in zip((1, -1), linked.predictor_range, strict=True):
            below, above = (
                np.exp(model.family.logpdf(rows.limits[0], *before, bound + offset, *after))
                for offset in _BOUND_OFFSETS
            )
            mass_beyond = special.ndtr(sign * (bound - predictor) / sd)
            if (mass_beyond * np.abs(above - below) > _MAX_DISCONTINUITY).any():
                raise _build_range_error(linked, name)


def _build_range_error(family: LinkedFamily, name: str) -> InputError:
    subject = "the probability" if family.domain == UNIT else name
    allowed = "between 0 and 1" if family.domain == UNIT else "positive"
    return InputError(
        Message(
            "with ",
            Option("link", family.link),
            f", normal random effects as large as these cannot keep {subject} {allowed}; leave out the link. "
            "Contrasts of marginal means give differences and ratios under any link",
        )
    )
