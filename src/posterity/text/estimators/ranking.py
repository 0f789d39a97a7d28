"""The commands' entry to `inference.ranking`, which imports polars."""

from posterity.text.estimators.naive_bayes import NaiveBayes
from posterity.text.estimators.text_classifier import StackedState, TextClassifier
from posterity.text.inference.predictor import ClassPrior, Thresholds
from posterity.text.inference.ranking import Ranker


def create_ranker(
    model: NaiveBayes | TextClassifier,
    prior: ClassPrior,
    thresholds: Thresholds,
    top: int | None = None,
    min_probability: float | None = None,
) -> Ranker:
    """With a `min_probability` above 0, unfamiliar rows get no label, if the model can tell them."""
    state = model._trained
    familiarity = None
    if min_probability and isinstance(state, StackedState) and state.base_model.typicalities:
        familiarity = state.get_familiarity_function()
    predictor = state.predictor.configure(prior, thresholds)
    schema = model._update_schema(state.schema)._replace(has_file_labels=True)
    return Ranker(predictor, schema, top, min_probability, familiarity)
