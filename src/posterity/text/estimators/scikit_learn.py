"""scikit-learn's conventions for an estimator, without its code. Only its own calls import it."""

import sys
from functools import cache
from typing import Any, ClassVar, Self

from posterity.errors import InputError

_WEIGHTED_METHODS = ("fit", "partial_fit", "score")


class NotFittedError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr(model, "classes_")` tells whether a model is trained."""


def create_not_fitted_error(message: str) -> NotFittedError:
    """Return an error that is also scikit-learn's `NotFittedError`, if the program has imported that."""
    exceptions = sys.modules.get("sklearn.exceptions")
    return (_derive_error_class(exceptions.NotFittedError) if exceptions else NotFittedError)(message)


@cache
def _derive_error_class(base: type) -> type[NotFittedError]:
    return type(
        "NotFittedError", (NotFittedError, base), {"__reduce__": lambda self: (NotFittedError, self.args)}
    )


class ScikitLearnMixin:
    _estimator_type = "classifier"
    _parameters: ClassVar[tuple[str, ...]]
    _metadata_request: Any  # `sklearn.clone` copies the attribute of this name

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name, as in scikit-learn."""
        return {name: getattr(self, name) for name in self._parameters}

    def set_params(self, **parameters: object) -> Self:
        """Change the constructor's arguments, as in scikit-learn, and return the classifier."""
        for name, value in parameters.items():
            if name not in self._parameters:
                known = ", ".join(self._parameters)
                raise InputError(f"{type(self).__name__} has no parameter {name!r}; it has {known}")
            setattr(self, name, value)
        return self

    def get_metadata_routing(self) -> Any:
        """Return which methods request `sample_weight`, when scikit-learn routes metadata."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in _WEIGHTED_METHODS:
            getattr(request, method).add_request(param="sample_weight", alias=None)
        return request

    def set_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether scikit-learn's metadata routing passes `sample_weight` to `fit`."""
        return self._request_weights("fit", sample_weight)

    def set_partial_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether scikit-learn's metadata routing passes `sample_weight` to `partial_fit`."""
        return self._request_weights("partial_fit", sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether scikit-learn's metadata routing passes `sample_weight` to `score`."""
        return self._request_weights("score", sample_weight)

    def _request_weights(self, method: str, alias: bool | str | None) -> Self:
        self._metadata_request = self.get_metadata_routing()
        getattr(self._metadata_request, method).add_request(param="sample_weight", alias=alias)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(sparse=True, string=True, allow_nan=True)
        return Tags(
            "classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs
        )
