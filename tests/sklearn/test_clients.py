"""Other libraries that take scikit-learn's mixtures take these, and get the same numbers."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gaussmix.sklearn import GaussianMixture, register_onnx


def client(module):
    # skl2onnx 1.20 does not import beside scikit-learn 1.10.
    error = ImportError if module == "skl2onnx" else ModuleNotFoundError
    reason = f"{module} does not import here. It comes with the test extra."
    return pytest.importorskip(module, reason=reason, exc_type=error)


def test_they_are_instances_of_its_classes(mixture_class):
    assert isinstance(mixture_class(), getattr(sklearn.mixture, mixture_class.__name__))


@pytest.mark.parametrize("improved", [False, True])
def test_fisher_vectors(overlapping, improved):
    fisher_vector = client("skimage.feature").fisher_vector
    ours, theirs = (
        fisher_vector(
            overlapping[:40],
            home(3, covariance_type="diag", random_state=0).fit(overlapping),
            improved=improved,
        )
        for home in (GaussianMixture, sklearn.mixture.GaussianMixture)
    )
    assert_allclose(ours, theirs, rtol=1e-7, atol=1e-10)


@pytest.mark.filterwarnings("ignore:Initializations did not converge")
def test_stepmix_borrows_their_methods(overlapping, kind, monkeypatch):
    StepMix = client("stepmix.stepmix").StepMix

    def answers():
        model = StepMix(2, measurement=f"gaussian_{kind}", max_iter=5, random_state=0, progress_bar=0)
        return model.fit(overlapping).bic(overlapping), model.predict_proba(overlapping)[0, 0]

    theirs = answers()
    monkeypatch.setattr("stepmix.emission.gaussian.GaussianMixture", GaussianMixture)
    assert_allclose(answers(), theirs, rtol=1e-12)


def exported(model, rows, mixture):
    runtime, skl2onnx = client("onnxruntime"), client("skl2onnx")
    register_onnx()
    graph = skl2onnx.to_onnx(model, rows[:1], options={id(mixture): {"score_samples": True}})
    return runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})


def test_onnx_gives_the_same_answers(make, overlapping):
    model, rows = make(3, tol=0.1).fit(overlapping), overlapping.astype(np.float32)
    labels, posterior, logpdf = exported(model, rows, model)
    assert_array_equal(labels.ravel(), model.predict(rows))
    assert_allclose(posterior, model.predict_proba(rows), atol=5e-5)
    assert_allclose(logpdf.ravel(), model.score_samples(rows), atol=5e-5)


def test_onnx_of_a_pipeline(overlapping):
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(2, random_state=0)).fit(overlapping)
    posterior = exported(pipeline, overlapping.astype(np.float32), pipeline[-1])[1]
    assert_allclose(posterior, pipeline.predict_proba(overlapping), atol=5e-5)
