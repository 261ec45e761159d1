"""Decides what a cross-validated estimator hands to its splitter and to its scorer."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, ClassVar, NamedTuple

from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.utils._metadata_requests import _raise_for_params
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object

from jaxreg.arrays import Numbers
from jaxreg.notices import warn
from jaxreg.sklearn.base import LinearEstimator
from jaxreg.sklearn.bridge import Sample
from jaxreg.sklearn.labels import check_mask_order, check_row_order


class Metadata(NamedTuple):
    """The keyword arguments of the splitter and of the scorer, for all rows."""

    split: dict[str, Any]
    score: dict[str, Any]


class CrossValidated(LinearEstimator):
    """An estimator with a ``cv``, and perhaps a ``scoring``."""

    # Under metadata routing it is the splitter that asks for the groups.
    __metadata_request__fit: ClassVar = {"groups": False}
    _methods_that_score: ClassVar[tuple[str, ...]] = ("fit",)

    def get_metadata_routing(self) -> MetadataRouter:
        """The estimator's own requests, with those of its splitter and its scorer."""
        own, router = self._get_metadata_request(), MetadataRouter(owner=self)
        # If the estimator takes its groups under an alias, the splitter must not ask for others.
        splitter = None if isinstance(own.fit.requests["groups"], str) else self.cv
        router.add(
            splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        scorer, mapping = self._given_scorer(), MethodMapping()
        for method in self._methods_that_score:
            mapping.add(caller=method, callee="score")
        router.add(scorer=scorer, method_mapping=mapping)
        if scorer is not None and "score" in self._methods_that_score:
            # The scorer's request for sample_weight then applies to `score`, unless the estimator
            # has made a request of its own.
            asked = own.score.requests["sample_weight"]
            own.score.add_request(param="sample_weight", alias=asked or False)
        return router.add_self_request(own)

    def _given_scorer(self) -> Callable | None:
        """The scorer that ``scoring`` names, or None for the default.

        The default score is weighted if and only if the fit is.
        """
        scoring = getattr(self, "scoring", None)
        return None if scoring in (None, "warn") else get_scorer(scoring)

    def _route(self, method: str, named: dict[str, Any], params: dict[str, Any]) -> Any:
        """Route ``named`` and ``params`` to the splitter and the scorer.

        ``named`` holds the arguments in the method's own signature. Unlike ``params``, they cause
        no error if nothing requests them.
        """
        router = self.get_metadata_routing()
        router.validate_metadata(method=method, params=params)
        return router.route_params(caller=method, params=named | params)

    def _fit_metadata(
        self,
        sample: Sample,
        X: Numbers,
        y: Numbers,
        sample_weight: Numbers | None,
        groups: Numbers,
        params: dict[str, Any],
    ) -> Metadata:
        """The keyword arguments for the splitter and the scorer.

        ``sample`` is the validated data. The other arguments are as ``fit`` received them.
        """
        _raise_for_params(params, self, "fit")
        check_row_order(X=X, y=y, sample_weight=sample_weight, groups=groups, **params)
        check_mask_order(self.cv, X=X, y=y)

        scorer = self._given_scorer()
        split, score = ({} if groups is None else {"groups": groups}), {}
        if is_routing():
            routed = self._route("fit", {"sample_weight": sample_weight, "groups": groups}, params)
            score = dict(routed.scorer.score)
            own = self._get_metadata_request().fit.requests["sample_weight"]
            if own is False and any(value is sample_weight for value in score.values()):
                raise ValueError(
                    "The scorer requests sample_weight and fit declines it, but one argument "
                    "serves both: give the scorer an alias with set_score_request"
                )
            if any(value is groups for value in score.values()):
                split = {}
            split |= routed.splitter.split
        if sample_weight is not None or getattr(self, "class_weight", None):
            if scorer is None or _takes_the_fits_weights(scorer):
                score["sample_weight"] = sample.weights  # These include the class weights.
            elif sample_weight is not None and not is_routing():
                warn("scoring takes no sample_weight, so only the fits are weighted", UserWarning)
        return Metadata(split, score)


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]


def _takes_the_fits_weights(scorer: Callable) -> bool:
    if is_routing():
        # A request is still unset here only if the weights come from `class_weight` alone.
        requests = get_routing_for_object(scorer).score.requests
        return requests.get("sample_weight", False) in (True, None, "sample_weight")
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters
    return "sample_weight" in parameters or any(
        parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values()
    )
