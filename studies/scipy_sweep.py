"""SciPy's continuous families on data simulated from each: is our maximum at least as high as SciPy's?"""

import warnings

from scipy import stats
from scipy.stats._distr_params import distcont

import posterity as po

SHAPES = dict(distcont[::-1])
ACCEPTABLE_VERDICTS = ("at least as high", "no regular MLE, and said so", "refused as too slow")


def classify_fit(name, seed=0, size=100):
    family = getattr(stats, name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        integer_shapes = {
            s.name: value
            for s, value in zip(family._shape_info(), SHAPES[name], strict=True)
            if s.integrality
        }
        x = family(*SHAPES[name], scale=3).rvs(size, random_state=seed)
        try:
            fit = po.fit(x, family, fixed=integer_shapes)
        except po.InputError as error:
            return ACCEPTABLE_VERDICTS[2] if "would take hours" in str(error) else f"FAULT: {error}"
        try:
            reference = family.fit(x, **{f"f{name}": value for name, value in fit.fixed.items()})
        except NotImplementedError:  # the true parameters are then the reference
            reference = (*SHAPES[name], 0, 3)
        if fit.log_likelihood >= family.logpdf(x, *reference).sum() - 1e-5:
            return ACCEPTABLE_VERDICTS[0]
    return (
        ACCEPTABLE_VERDICTS[1]
        if any("MLE" in text for text in fit.warnings)
        else "FAULT: lower, with no reason given"
    )
