"""Export by skl2onnx, which looks a converter up by the exact class."""

from typing import Any

from gaussmix.sklearn.bayesian import BayesianGaussianMixture
from gaussmix.sklearn.gaussian import GaussianMixture


def register_onnx() -> None:
    """Let ``skl2onnx`` convert ``GaussianMixture`` and ``BayesianGaussianMixture``, alone or in a pipeline.

    The graph, its outputs and its ``score_samples`` option are those of scikit-learn's classes. It takes no gaps.
    """
    from skl2onnx import update_registered_converter
    from skl2onnx.operator_converters.gaussian_mixture import convert_sklearn_gaussian_mixture
    from skl2onnx.shape_calculators.mixture import calculate_gaussian_mixture_output_shapes

    for kind in (GaussianMixture, BayesianGaussianMixture):
        update_registered_converter(
            kind,
            f"Gaussmix{kind.__name__}",
            calculate_gaussian_mixture_output_shapes,
            convert_sklearn_gaussian_mixture,
            parser=_outputs,
            options={"score_samples": [True, False]},
        )


def _outputs(scope: Any, model: Any, inputs: list[Any], custom_parsers: Any = None) -> list[Any]:
    from skl2onnx import get_model_alias
    from skl2onnx.common.data_types import Int64TensorType, guess_tensor_type

    operator = scope.declare_local_operator(get_model_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.append(scope.declare_local_variable("label", Int64TensorType()))
    scores = scope.get_options(model, {"score_samples": False})["score_samples"]
    for name in ["probabilities", "score_samples"] if scores else ["probabilities"]:
        operator.outputs.append(scope.declare_local_variable(name, guess_tensor_type(inputs[0].type)))
    return list(operator.outputs)
