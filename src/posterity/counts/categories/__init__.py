"""The probabilities of categories, with or without a context, and of categories not yet observed."""

from posterity.counts.categories.api import categories
from posterity.counts.categories.result import Categories

__all__ = ["Categories", "categories"]
