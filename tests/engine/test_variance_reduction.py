"""Steps on a corrected sample, between exact passes."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import gaussmix as gx
from gaussmix.engine.loop import expect
from gaussmix.engine.rules.families import Family
from gaussmix.engine.variance_reduction import Corrected
from gaussmix.search.doubling import doubled, merged_down
from gaussmix.search.problem import Problem
from gaussmix.sources import pool
from gaussmix.sources.options import RowOptions

N = 60_000
TRUTH = gx.Mixture(
    [0.5, 0.3, 0.2], [[0, 0], [2, 0], [0.5, 2]], [np.eye(2), [[1, 0.4], [0.4, 1]], np.eye(2) / 2]
)
START = gx.Mixture([1 / 3] * 3, [[-0.5, 0], [1, 0], [0, 1]], [np.eye(2)] * 3)
ROWS = TRUTH.sample(N, seed=0)


@pytest.fixture(autouse=True)
def _few_rows_are_many(monkeypatch):
    monkeypatch.setattr(pool, "_LEAST_ROWS", 20_000)
    monkeypatch.setattr(pool, "_LEAST_WORK", 0)


def both(rows, *args, **options):
    """A fit with variance reduction, and one without."""
    quick = gx.fit(rows, *args, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "_LEAST_ROWS", np.inf)
        return quick, gx.fit(rows, *args, **options)


def loglik(model, rows):
    parts = zip(model.weights, model.means, model.covs, strict=True)
    return logsumexp([np.log(w) + multivariate_normal(m, c).logpdf(rows) for w, m, c in parts], axis=0).sum()


def case(name):
    """Rows, and the options that go with them."""
    rng = np.random.default_rng(1)
    if name == "gaps":
        return np.where(rng.random(ROWS.shape) < 0.15, np.nan, ROWS), {}
    if name == "categories":
        return np.column_stack([ROWS, ROWS[:, 0] + 3 * rng.normal(size=N) > 1]), {"categorical": [2]}
    if name == "noise":
        return np.vstack([ROWS, rng.uniform(-8, 8, (3000, 2))]), {"noise": True}
    if name == "sorted":
        return ROWS[ROWS[:, 0].argsort()], {}
    return ROWS, {
        "weights": {"sample_weight": rng.integers(3, size=N)},
        "prior": {"prior": True},
        "variational": {"method": "variational"},
        "errors": {"error_cov": rng.uniform(0, 0.2, ROWS.shape)},
        "fixed": {"fixed": "weights"},
    }.get(name, {"covariance": name})


CASES = "full tied diag VEV weights gaps categories noise prior variational errors fixed sorted".split()  # noqa: SIM905


@pytest.mark.parametrize("name", CASES)
def test_a_few_passes_do_as_well_as_many(name):
    rows, options = case(name)
    quick, plain = both(rows, init=START, **options)
    assert quick.converged
    assert quick.n_iter < plain.n_iter
    assert quick.history[-1] >= plain.history[-1] - 3e-6 * N
    assert (np.diff(quick.history) >= 0).all()


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")
@pytest.mark.parametrize("name", ["full", "tied", "diag", "weights", "gaps", "categories", "noise", "errors"])
def test_all_rows_as_the_sample_need_no_correction(name):
    """The sums and the gain are then exact. Damped, the sums lag, and EM still raises the objective."""
    rows, options = case(name)
    fits = [gx.fit(rows, init=START, max_iter=steps, tol=0, accelerate=False, **options) for steps in (2, 4)]
    asked = {name: options.get(name) for name in ("sample_weight", "categorical", "error_cov")}
    with RowOptions(**asked).unweighted(rows) as source:
        family = Family.named(fits[0].covariance, 2)
        problem = Problem(source, fits[0]._settings, 3, family, 0)
        rule = problem.rule()
        old, new = (
            expect(source, rule.update(expect(source, rule.start(f.model)).moments, np.empty((1, 0))))
            for f in fits
        )
        whole, damped = (
            Corrected(source, old.estimate.components, old.moments, scale, 0, precise=True)
            for scale in (1, 0.75)
        )
        found = expect(whole, new.estimate)
        assert found.loglik[0] - whole.at_anchor == pytest.approx(new.loglik[0] - old.loglik[0], rel=1e-7)
        for own, exact in zip(found.moments.arrays(), new.moments.arrays(), strict=True):
            np.testing.assert_allclose(own, exact, rtol=1e-9)
        state, objectives = expect(damped, new.estimate), []
        np.testing.assert_allclose(state.moments.counts, (old.moments.counts + 3 * new.moments.counts) / 4)
        for _ in range(12):
            objectives.append(state.objective[0])
            state = expect(damped, rule.update(state.moments, state.estimate.memory))
        assert (np.diff(objectives) > 0).all()


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")
def test_every_reported_likelihood_is_exact():
    history = gx.fit(ROWS, init=START).history
    for steps in 2, 3:
        fit = gx.fit(ROWS, init=START, max_iter=steps)
        assert fit.loglik == history[steps] == pytest.approx(loglik(fit.model, ROWS), rel=1e-12)


def test_a_tight_tolerance_reaches_the_optimum_of_all_rows():
    quick, plain = both(ROWS, init=START, tol=1e-12)
    np.testing.assert_allclose(quick.model.means, plain.model.means, atol=1e-4)
    assert quick.n_iter < plain.n_iter


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"accelerate": False},
        {"tails": "t"},
        {"sample_weight": np.where(np.arange(N) % 3001 == 0, 1e4, 1.0)},
    ],
    ids=["textbook", "tails", "a few rows hold the weight"],
)
def test_plain_passes_remain_where_a_sample_will_not_do(options):
    quick, plain = both(ROWS, init=START, max_iter=6, **options)
    np.testing.assert_array_equal(quick.history, plain.history)


@pytest.mark.parametrize("centre", [3.5, 30.0])
def test_a_component_that_the_sample_hardly_holds_is_fitted_by_all_rows(centre):
    rare = centre + 0.2 * np.random.default_rng(2).normal(size=(40, 2))
    start = gx.Mixture(
        [0.33, 0.33, 0.33, 0.01], [*START.means, [centre] * 2], [np.eye(2)] * 3 + [np.eye(2) / 9]
    )
    quick, plain = both(np.vstack([ROWS, rare]), init=start)
    assert quick.loglik >= plain.loglik - 3e-6 * N
    np.testing.assert_allclose(quick.model.means[3], rare.mean(axis=0), atol=0.05)


def test_a_misleading_sample_does_no_harm(monkeypatch):
    monkeypatch.setattr(pool, "even_positions", lambda length, size, rng: np.arange(size))
    quick, plain = both(
        ROWS[(ROWS[:, 0] + 3 * np.random.default_rng(3).normal(size=N)).argsort()], init=START
    )
    assert quick.loglik >= plain.loglik - 3e-5 * N
    assert (np.diff(quick.history) >= 0).all()


def test_units_and_offsets_do_not_matter():
    moved = gx.Mixture(START.weights, (START.means + 1e7) * 1e-3, START.covs * 1e-6)
    near, far = gx.fit(ROWS, init=START), gx.fit((ROWS + 1e7) * 1e-3, init=moved)
    assert far.loglik + 2 * N * np.log(1e-3) == pytest.approx(near.loglik, abs=3e-6 * N)
    assert far.n_iter <= near.n_iter + 2


def test_threads_and_sources_agree():
    import dask.array as da

    one = gx.fit(ROWS, 3, threads=1)
    np.testing.assert_array_equal(gx.fit(ROWS, 3, threads=3).history, one.history)
    for rows in np.array_split(ROWS, 7), da.from_array(ROWS, (9000, 2)):
        other = gx.fit(rows, 3)
        assert other.n_iter == one.n_iter
        assert other.loglik == pytest.approx(one.loglik, abs=3e-6 * N)


def test_an_interrupted_fit_goes_on_from_its_checkpoint(tmp_path):
    def interrupt(progress):
        if progress.done == 2:
            raise KeyboardInterrupt

    path, unbroken, seen = tmp_path / "fit.json", gx.fit(ROWS, init=START), []
    with pytest.raises(KeyboardInterrupt):
        gx.fit(ROWS, init=START, checkpoint=path, progress=interrupt)
    assert loglik(gx.load(path), ROWS) == pytest.approx(unbroken.history[2], rel=1e-12)
    resumed = gx.fit(ROWS, init=START, checkpoint=path, progress=seen.append)
    assert seen[-1].done == resumed.n_iter
    assert resumed.loglik == pytest.approx(unbroken.loglik, abs=3e-6 * N)


def test_a_default_fit_of_overlapping_clusters_reads_its_rows_a_dozen_times():
    class Counted(list):
        reads = 0

        def __iter__(self):
            yield from super().__iter__()
            self.reads += 1

    truth = gx.Mixture([1 / 6] * 6, np.random.default_rng(4).normal(size=(6, 4)), [np.eye(4)] * 6)
    rows = truth.sample(600_000, seed=0)
    fit = gx.fit(chunks := Counted(np.array_split(rows, 4)), 6)
    assert fit.loglik > loglik(truth, rows)
    assert chunks.reads <= 10


@pytest.mark.parametrize("name", ["full", "tied", "diag", "categories", "noise"])
def test_doubling_leaves_an_optimum_that_em_cannot(name):
    """Two components share one cluster, and the third covers two."""
    rng = np.random.default_rng(5)
    centres = np.array([[0, 0], [9, 0], [9, 4]])
    rows = centres[rng.integers(3, size=3000)] + rng.normal(size=(3000, 2))
    options = {"categories": {"categorical": [2]}, "noise": {"noise": True}}.get(name, {"covariance": name})
    labels = np.where(rows[:, 0] > 4.5, 2, rows[:, 0] > 0)
    rows = np.column_stack([rows, rng.integers(2, size=3000)]) if name == "categories" else rows
    stuck = gx.fit(rows, init=labels, tol=1e-4, **options)
    with RowOptions(categorical=options.get("categorical")).unweighted(rows) as source:
        family = Family.named(stuck.covariance, 2)
        rule = Problem(source, stuck._settings, 3, family, 0).rule()
        state = expect(source, rule.start(stuck.model))
        moments = doubled(state.moments, np.zeros(2), rng)
        assert moments.counts.sum() == pytest.approx(state.moments.counts.sum())
        for _ in range(100):
            moments = expect(source, rule.update(moments, np.empty((1, 0)))).moments
        means = merged_down(moments, np.zeros(2), 3).means[0]
    assert np.abs(state.estimate.means[0, :, None] - centres).max(axis=2).min(axis=0).max() > 1.5
    assert np.abs(means[:, None] - centres).max(axis=2).min(axis=0).max() < 0.3
