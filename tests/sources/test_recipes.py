"""A toy source and a toy back end, each added as docs/contributing.md says."""

import sqlite3
from collections import Counter

import numpy as np
import pytest
from making import assert_same_model
from scipy.special import logsumexp, softmax

import gaussmix as gx
from gaussmix import backends
from gaussmix.backends import Backend, choose
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.data import Reader
from gaussmix.sources.chunks import RereadSource
from gaussmix.stats import Scores, Stats, Survey

ROWS = gx.Mixture([0.6, 0.4], [[0, 0], [4, 1]], [np.eye(2), [[1, 0.5], [0.5, 1]]]).sample(200, seed=0)
WEIGHTS = np.arange(200) % 3 + 1.0


class Query(RereadSource):
    def __init__(self, connection, query):
        self.connection, self.query, self.backend = connection, query, choose()
        self.reader = Reader(None, None, "w")
        next(self.chunks())
        self.names = self.reader.names

    def chunks(self):
        cursor = self.connection.execute(self.query)
        while rows := cursor.fetchmany(64):
            names = [column[0] for column in cursor.description]
            yield self.reader.read(dict(zip(names, zip(*rows, strict=True), strict=True)))


def test_a_source_needs_only_its_chunks():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table points (x, y, w)")
    connection.executemany("insert into points values (?, ?, ?)", np.c_[ROWS, WEIGHTS].tolist())
    found = gx.fit(Query(connection, "select * from points"), 2, effort=0.1).model
    connection.close()
    assert found.names == ("x", "y")
    assert_same_model(found, gx.fit(ROWS, 2, sample_weight=WEIGHTS, effort=0.1).model, 1e-7)


class Dense(Backend):
    """For rows without gaps."""

    def scores(self, values, c):
        factors = c.form.dense(c.factors, c.means.shape[1])
        white = (values - c.means[:, :, None]) @ factors
        peaks = c.log_weights + c.form.log_root_det(c.factors) - values.shape[1] / 2 * LOG_2PI
        return peaks[..., None] - np.square(white).sum(axis=3) / 2

    def accumulate(self, rows, request):
        components, centres, labels = request[:3]
        centres, form, weights = (
            components.means if centres is None else centres,
            components.form,
            rows.frequencies,
        )
        scores = self.scores(rows.values, components)
        shares = softmax(scores, axis=1) if labels is None else np.eye(centres.shape[1])[labels].mT
        totals = (
            np.array([logsumexp(scores, axis=1), np.log(shares.max(axis=1))]) @ weights * (labels is None)
        )
        apart, shares = rows.values - centres[:, :, None], shares * weights
        scatter = (shares[..., None] * apart).mT @ apart
        scatter = Form.FULL.diagonals(scatter) if form is Form.DIAGONAL else scatter
        scatter = scatter.sum(axis=1, keepdims=True) if form is Form.TIED else scatter
        return Stats(
            centres, form, shares.sum(axis=2), (shares[..., None] * apart).sum(axis=2), scatter, *totals
        )

    def evaluate(self, rows, components, **wanted):
        scores = self.scores(rows.values, components)[0].T
        shares, zeros = softmax(scores, axis=1), np.zeros(rows.values.shape)
        return Scores(
            logsumexp(scores, axis=1), shares.argmax(axis=1), shares.max(axis=1), shares, rows.values, zeros
        )

    def survey(self, rows):
        weights, d = rows.frequencies, rows.values.shape[1]
        mean = np.average(rows.values, axis=0, weights=weights)
        total, squares = weights.sum(), weights @ np.square(rows.values - mean)
        return Survey(len(rows), int(rows.used.sum()), 0, total, np.full(d, total), mean, squares)


@pytest.mark.parametrize(
    ("name", "covariance"), [("dense", "diag"), ("dense", "tied"), ("dense", "VEV"), ("reference", "full")]
)
def test_a_back_end_serves_every_pass_of_a_fit(name, covariance, monkeypatch):
    options = {"covariance": covariance, "sample_weight": WEIGHTS, "effort": 0.05}
    expected, native = gx.fit(ROWS, 2, **options), Counter()
    monkeypatch.setitem(backends.BY_NAME, "dense", Dense)
    monkeypatch.setenv("GAUSSMIX_BACKEND", name)
    for method in ("accumulate", "evaluate", "survey"):
        monkeypatch.setattr(NativeBackend, method, lambda *_, method=method, **__: native.update([method]))
    assert_same_model(gx.fit(ROWS, 2, **options).model, expected.model, 1e-6)
    assert not native


def test_a_back_end_is_not_asked_for_what_it_lacks(monkeypatch):
    monkeypatch.setitem(backends.BY_NAME, "dense", Dense)
    monkeypatch.setenv("GAUSSMIX_BACKEND", "dense")
    with pytest.raises(ValueError, match="does not fit categorical columns"):
        gx.fit({"a": ["u", "v"]}, categorical=True)
