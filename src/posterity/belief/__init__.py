"""`Belief`, the distribution of one quantity; its implementations; and functions of beliefs."""

from posterity.belief.arithmetic import difference, lift, ratio
from posterity.belief.base import Belief, check_level
from posterity.belief.beta import Beta
from posterity.belief.deriving import derive
from posterity.belief.discrete import Discrete, DiscreteTable, Integers
from posterity.belief.distribution import elementwise, unwrap_scalar
from posterity.belief.gamma import Gamma
from posterity.belief.joint import Dirichlet, EmpiricalJoint
from posterity.belief.origin import JointDistribution
from posterity.belief.successes import Probability

__all__ = [
    "Belief",
    "Beta",
    "Dirichlet",
    "Discrete",
    "DiscreteTable",
    "EmpiricalJoint",
    "Gamma",
    "Integers",
    "JointDistribution",
    "Probability",
    "check_level",
    "derive",
    "difference",
    "elementwise",
    "lift",
    "ratio",
    "unwrap_scalar",
]
