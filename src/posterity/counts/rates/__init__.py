"""The posterior of one rate or of many, under a fixed or a hierarchical prior."""

from posterity.counts.rates.api import rate
from posterity.counts.rates.ranking import Rates
from posterity.counts.rates.result import Rate

__all__ = ["Rate", "Rates", "rate"]
