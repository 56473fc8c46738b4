"""Record what a release promised: its public names, its pickles and its checkpoints, with their answers.

Run it once for each release, with that release installed: ``python tests/released/make.py tests/released/0.1.0``.
The tests then ask today's code the same questions.
"""

import inspect
import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

import gaussmix as gx

NAMES = ["a", "b", "c"]
FITS = {
    "plain": {},
    "family": {"covariance": "VEV"},
    "diagonal": {"covariance": "diag", "reg": 1e-3},
    "prior": {"prior": True},
    "fixed": {"fixed": {"weights": [0.6, 0.4]}},
    "variational": {"method": "variational"},
}


def table(n=120, seed=0, gaps=True):
    """RandomState's stream never changes, so these rows need no file."""
    rng = np.random.RandomState(seed)
    rows = rng.normal(size=(n, 3)) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 2]] + 4 * (rng.rand(n, 1) < 0.4)
    if gaps:
        rows[::7, 1] = np.nan
    return rows


def signatures():
    """Each public callable's parameters, as (name, kind, default), and None for any other public name."""
    from gaussmix import cli

    def parameters(thing):
        try:
            found = inspect.signature(thing).parameters.values()
        except (TypeError, ValueError):
            return None
        return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]

    listed = {}
    for module in (gx, gx.plot, gx.sklearn):
        for name in module.__all__:
            thing = getattr(module, name)
            listed[f"{module.__name__}.{name}"] = parameters(thing)
            for owner in getattr(thing, "__mro__", ()):
                own = (
                    [*vars(owner), *inspect.get_annotations(owner)] if "gaussmix" in owner.__module__ else []
                )
                for member in own:
                    if not member.startswith(("_", "set_")):
                        listed[f"{module.__name__}.{name}.{member}"] = parameters(
                            getattr(thing, member, None)
                        )
    for name, command in cli.program.commands.items():
        for option in command.params:
            for flag in option.opts + option.secondary_opts:
                listed[f"gaussmix {name} {flag}"] = None
    return listed


def objects():
    rows, whole = table(), table(gaps=False)
    labels = (whole[:, 0] > 2).astype(int)
    cov = np.array([[2, 0.5, 0.1], [0.5, 1, 0.2], [0.1, 0.2, 3]])
    fits = {f"fit-{name}": gx.fit(rows, 2, **options) for name, options in FITS.items()}
    model = gx.Mixture([0.3, 0.7], [[0, 0, 0], [4, 4, 4]], [cov, 2 * cov], NAMES)
    started = {
        f"stream-{name}": gx.Stream(2, init=fits["fit-plain"], covariance=name).update(table(300, 1))
        for name in ("full", "diag", "VEV")
    }
    waiting = gx.Stream(2, forgetting=1e-4).update(rows)
    assert waiting.model
    sk = gx.sklearn
    return {
        **fits,
        **started,
        "gaussian": gx.Gaussian([1, 2, 3], cov, NAMES),
        "gaussian-precision": gx.Gaussian.from_precision([1, 2, 3], cov),
        "gaussian-cholesky": gx.Gaussian.from_cholesky([1, 2, 3], np.linalg.cholesky(cov)),
        "mixture": model,
        "mixture-tied": gx.Mixture([0.3, 0.7], model.means, [cov, cov]),
        "mixture-diagonal": fits["fit-diagonal"].model,
        "conditional": model.conditional(["c", "a"]),
        "conditional-diagonal": fits["fit-diagonal"].model.conditional([0, 1]),
        "conditional-precision": gx.Gaussian.from_precision([1, 2, 3], cov).conditional([0, 2]),
        "selection": gx.select(rows, [1, 2], covariance=["full", "diag"]),
        "stream-new": gx.Stream(2),
        "stream-waiting": waiting,
        "prior": gx.Prior(),
        "pooled": gx.pool([9.0, 10.0, 12.0], [1.0, 2.0, 1.0]),
        "errors": fits["fit-plain"].standard_errors(rows, 8),
        "progress": _first_report(rows),
        "GaussianMixture": sk.GaussianMixture(2, random_state=0, warm_start=True).fit(rows),
        "GaussianMixture-tied": sk.GaussianMixture(2, covariance_type="tied", random_state=0).fit(rows),
        "BayesianGaussianMixture": sk.BayesianGaussianMixture(n_components=2, random_state=0).fit(whole),
        "MixtureRegressor": sk.MixtureRegressor(random_state=0).fit(rows[:, :2], rows[:, 2]),
        "MixtureClassifier": sk.MixtureClassifier(random_state=0).fit(rows, labels),
        "MixtureOutlierDetector": sk.MixtureOutlierDetector(random_state=0).fit(rows),
        "MixtureImputer": sk.MixtureImputer(random_state=0).fit(rows),
    }


def _first_report(rows):
    reports = []
    gx.fit(rows, 2, progress=reports.append)
    return reports[0]


def answers(thing):
    """Numbers that the object gives, as a list of arrays."""
    rows = table(9, 5)
    match type(thing).__name__:
        case "Gaussian" | "Mixture":
            given = thing.condition({0: 1.0})
            return [thing.logpdf(rows), thing.impute(rows), thing.cov, given.cov, thing.sample(3, seed=0)]
        case "Conditional":
            x = rows[:, :2]
            return [thing.mean(x), thing.cov(x), thing.quantile(x, 0.1), thing.logpdf(x, rows[:, 2:])]
        case "Fit":
            assert thing.summary()
            return [thing.bic, thing.icl, thing.history, *answers(thing.model)]
        case "Selection":
            assert thing.summary()
            return [[row["bic"] for row in thing.table], *answers(thing.best)]
        case "Stream":
            return [thing.n_rows, *(answers(thing.model) if thing.n_rows else [])]
        case "Prior":
            return [gx.fit(table(), prior=thing).loglik]
        case "Pooled":
            return [*thing, *thing.interval()]
        case "StandardErrors":
            return list(thing)
        case "Progress":
            return [thing[1]]
        case "MixtureRegressor":
            return list(thing.predict(rows[:, :2], return_std=True))
        case "MixtureClassifier":
            return [thing.predict_proba(rows)]
        case "MixtureOutlierDetector":
            return [thing.decision_function(rows), thing.predict(rows)]
        case "MixtureImputer":
            return [thing.transform(rows)]
    return [thing.score_samples(rows), thing.predict_proba(rows), thing.covariances_]


def sequel(thing):
    """Numbers that come of more work: refits under bootstrap weights, or more rows for a stream."""
    if isinstance(thing, gx.Fit):
        return list(thing.standard_errors(table(), 8))
    if isinstance(thing, gx.Stream):
        return [np.sort(thing.update(table(500, 2)).model.means, axis=0)]
    if getattr(thing, "warm_start", False):
        return [thing.fit(table(200, 2)).means_]
    return []


def _listed(arrays):
    return [np.asarray(array).tolist() for array in arrays]


def main(folder):
    folder.mkdir(exist_ok=True)
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in signatures().items())
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    recorded = {}
    for name, thing in objects().items():
        (folder / f"{name}.pickle").write_bytes(stored := pickle.dumps(thing, 4))
        again = pickle.loads(stored)
        recorded[name] = {"answers": _listed(answers(again)), "sequel": _listed(sequel(again))}
    for name, options in FITS.items():
        path = folder / f"checkpoint-{name}.json"
        path.unlink(missing_ok=True)
        gx.fit(table(), 2, max_iter=2, tol=0, checkpoint=path, **options)
        recorded[f"checkpoint-{name}"] = gx.fit(table(), 2, **options).loglik
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in recorded.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
