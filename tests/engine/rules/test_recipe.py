"""A toy rule, added as docs/contributing.md says: every component has unit variances."""

import numpy as np
import pytest
from making import never_falls, same_partition, two_blobs
from scipy.special import logsumexp, softmax

import gaussmix as gx
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Rule
from gaussmix.search.problem import Problem
from gaussmix.stats import log_weights


class UnitVariances(Rule):
    form = Form.DIAGONAL

    def update(self, moments, memory):
        weights, ones = (
            moments.counts / moments.counts.sum(axis=1, keepdims=True),
            np.ones(moments.means.shape),
        )
        penalty, status = np.zeros(len(weights)), np.zeros(weights.shape, np.int8)
        return Estimate(
            weights, moments.means, ones, ones, log_weights(weights), penalty, status, memory, self.form
        )

    def n_parameters(self, k, d):
        return k - 1 + k * d

    def fewest_rows(self, d):
        return 1


@pytest.mark.parametrize("choose", ["steady", "likelihood"])
def test_a_rule_gets_the_search_and_the_criteria(choose, monkeypatch):
    monkeypatch.setattr(Problem, "rule", lambda *args, **options: UnitVariances())
    rows = two_blobs() * 0.8
    fit = gx.select(rows, range(1, 4), covariance="diag", choose=choose).best
    scores = (
        np.log(fit.model.weights / (2 * np.pi)) - np.square(rows[:, None] - fit.model.means).sum(axis=2) / 2
    )
    shares = softmax(scores, axis=1)
    assert same_partition(fit.model.predict(rows), np.arange(200) // 100)
    np.testing.assert_allclose(fit.model.means, shares.T @ rows / shares.sum(axis=0)[:, None], atol=1e-8)
    assert fit.bic == pytest.approx(5 * np.log(200) - 2 * logsumexp(scores, axis=1).sum())
    assert never_falls(fit.history[1:])
    assert not fit.standard_errors(rows, 5).covs.any()
