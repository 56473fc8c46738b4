"""A subclass of ours behaves as the same subclass of scikit-learn's would."""

import ast
import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import get_tags

import gaussmix
from gaussmix.sklearn import GaussianMixture


class Pinning:
    def _m_step(self, *args, **options):
        super()._m_step(*args, **options)
        self.means_[0] = 0


class Tempering:
    def _e_step(self, *args, **options):
        bound, logs = super()._e_step(*args, **options)
        return bound, logs / 2 - np.logaddexp.reduce(logs / 2, axis=1, keepdims=True)


class Dealing:
    def _initialize_parameters(self, X, random_state, **options):
        self._initialize(X, np.eye(2)[np.arange(len(X)) % 2])


class Sharpening:
    def _estimate_log_prob(self, *args, **options):
        return 1.5 * super()._estimate_log_prob(*args, **options)


class Pinned(Pinning, GaussianMixture):
    pass


def its(mixture_class):
    return getattr(sklearn.mixture, mixture_class.__name__)


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("mixin", [Pinning, Tempering, Dealing, Sharpening])
def test_an_overridden_step_gives_its_numbers(mixture_class, mixin, overlapping):
    ours, theirs, plain = (
        type("Own", bases, {})(n_components=2, init_params="k-means++", random_state=0, max_iter=5).fit(
            overlapping
        )
        for bases in ((mixin, mixture_class), (mixin, its(mixture_class)), (mixture_class,))
    )
    assert np.abs(ours.means_ - plain.means_).max() > 1e-3
    assert_array_equal(ours.means_, theirs.means_)
    for method in {"predict", "predict_proba", "score_samples", "score", "bic", "aic"} & set(dir(theirs)):
        assert_allclose(getattr(ours, method)(overlapping), getattr(theirs, method)(overlapping), rtol=1e-12)
    assert_array_equal(ours.fit_predict(overlapping), theirs.fit_predict(overlapping))
    assert_array_equal(ours.model_.means, theirs.means_)


def test_every_step_that_its_loop_takes_is_honoured(mixture_class, blobs):
    def calls(home, name):
        model, made = home(n_components=2, init_params="k-means++", random_state=0), []
        step = getattr(model, name)
        setattr(model, name, lambda *args, **options: (made.append(name), step(*args, **options))[1])
        model.fit(blobs)
        return len(made)

    theirs = its(mixture_class)
    steps = [name for name in {*vars(theirs), *vars(theirs.__base__)} if name[0] == "_" != name[1]]
    counts = {name: calls(theirs, name) for name in steps if callable(getattr(theirs, name))}
    assert sum(map(bool, counts.values())) >= 15
    assert {name: calls(mixture_class, name) for name in counts} == counts


def test_overrides_behind_our_class_and_patches_count_too(blobs, monkeypatch):
    behind = type("Behind", (GaussianMixture, type("Old", (Pinning, its(GaussianMixture)), {})), {})
    assert not behind(2).fit(blobs).means_[0].any()
    monkeypatch.setattr(its(GaussianMixture), "_initialize_parameters", Dealing._initialize_parameters)
    assert_allclose(GaussianMixture(2, max_iter=0).fit(blobs).means_[0], blobs[::2].mean(axis=0))


def test_a_subclass_that_overrides_no_step_keeps_gaps_and_weights(blobs):
    class Counted(GaussianMixture):
        def _n_parameters(self):
            return 100

    blobs[0, 0] = np.nan
    model = Counted(2, random_state=0).fit(blobs, sample_weight=np.full(200, 2))
    assert model.aic(blobs) == pytest.approx(200 - 400 * model.score(blobs))


@pytest.mark.parametrize("inner", ["fit", "fit_predict"])
def test_fit_goes_through_an_overridden_fit_predict(blobs, inner):
    class Shifted(GaussianMixture):
        def fit_predict(self, X, y=None):
            return getattr(super(), inner)(X + 100)

    assert_allclose(Shifted().fit(blobs).means_[0], blobs.mean(axis=0) + 100)


def test_criteria_follow_an_overridden_score_samples(blobs):
    class Lowered(GaussianMixture):
        def score_samples(self, X):
            return super().score_samples(X) - 1

    assert Lowered().fit(blobs).bic(blobs) == pytest.approx(GaussianMixture().fit(blobs).bic(blobs) + 400)


def test_what_its_loop_lacks_is_refused_and_changes_nothing(blobs):
    model, gappy = Pinned(2, random_state=0).fit(blobs), np.where(blobs > 12, np.nan, blobs)
    before = pickle.dumps(model)
    for words, call in {
        "overrides _m_step.*sample_weight": lambda: model.fit(blobs, sample_weight=np.ones(200)),
        "overrides _m_step.*partial_fit": lambda: model.partial_fit(blobs),
        "overrides _m_step.*masked": lambda: model.fit(np.ma.masked_invalid(gappy)),
        "overrides _m_step.*Generator": lambda: Pinned(random_state=np.random.default_rng(0)).fit(blobs),
        "NaN": lambda: model.fit(gappy),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
    assert pickle.dumps(model) == before
    assert not get_tags(model).input_tags.allow_nan


def test_private_modules_are_imported_in_one_file():
    source, found = Path(gaussmix.__file__).parent, set()
    for path in source.rglob("*.py"):
        text = path.read_text("utf-8")
        for node in ast.walk(ast.parse(text if "sklearn" in text else "")):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names]
                if any(name.startswith("sklearn.") and "._" in name for name in names):
                    found.add(path.relative_to(source).as_posix())
    assert found == {"sklearn/estimator.py"}
