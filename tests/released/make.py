"""Record what a release promised: its public names, pickles, model files and checkpoints, with their answers.

Run it once for each release, with that release installed: ``python tests/released/make.py tests/released/COMMIT``.
The tests then ask today's code the same questions.
"""

import inspect
import itertools
import json
import pickle
import sys
import tempfile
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
# Each alone and each pair that is allowed is fitted to ``survey``.
OPTIONS = {
    "categorical": ["job"],
    "transform": {"a": "box-cox", "b": "log"},
    "tails": "t",
    "noise": True,
    "rank": 1,
    "labels": "known",
    "error_cov": {"a": "a_variance"},
    "intervals": {"c": ("c_low", "c_high")},
    "prior": True,
    "fixed": {"weights": [0.6, 0.4]},
    "method": "variational",
}


def table(n=120, seed=0, gaps=True):
    """RandomState's stream never changes, so these rows need no file."""
    rng = np.random.RandomState(seed)
    rows = rng.normal(size=(n, 3)) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 2]] + 4 * (rng.rand(n, 1) < 0.4)
    if gaps:
        rows[::7, 1] = np.nan
    return rows


def survey(n=120, seed=0):
    rows, rng = table(n, seed), np.random.RandomState(seed + 1)
    a, b, c = np.exp(rows[:, 0] / 4), np.exp(rows[:, 1] / 4), rows[:, 2]
    high = rows[:, 0] > 2
    return {
        "a": a,
        "b": b,
        "c": c,
        "job": np.where(high ^ (rng.rand(n) < 0.2), "cook", "smith"),
        "site": np.array(["north", "south", "west"])[np.arange(n) % 3],
        "known": [None if i % 4 else "xy"[int(own)] for i, own in enumerate(high)],
        "a_variance": 0.01 * rng.rand(n),
        "c_low": np.floor(c),
        "c_high": np.floor(c) + 1,
        "count": rng.poisson(3, n),
        "day": np.datetime64("2020-01-01") + rng.randint(0, 400, n),
        "weight": 1 + np.arange(n) % 3,
    }


def combined(*options):
    columns = [*NAMES, *["job"] * ("categorical" in options)]
    return {"columns": columns} | {option: OPTIONS[option] for option in options}


def some(table, names):
    return {name: table[name] for name in names}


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


def pairs():
    for options in (*itertools.combinations(OPTIONS, 1), *itertools.combinations(OPTIONS, 2)):
        try:
            yield "-".join(["pair", *options]), gx.fit(survey(), 2, **combined(*options))
        except ValueError as error:
            if "does not go with" not in str(error):
                raise


def more_objects(fits):
    rows, whole, people, sk = table(), table(gaps=False), survey(), gx.sklearn
    labels, plain = (whole[:, 0] > 2).astype(int), fits["fit-plain"].model
    mixed, robust = fits["pair-categorical-transform"].model, fits["pair-tails-noise"].model
    low_rank, numbers = fits["pair-rank"].model, some(people, NAMES)
    tied = np.c_[whole[:, :2], labels]
    learned = gx.learn(some(survey(60), ["a", "b", "job", "count", "day"]), effort=0.2)
    shocked = gx.Stream(2, forgetting=0.01).update(table(400)).update(1e4 * table(2, 1)).update(table(150, 2))
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "rows.csv"), whole, delimiter=",", header="a,b,c", comments="")
        with gx.open_files(path, missing=-999) as opened:
            from_file = gx.fit(opened, 2)
    return {
        "fit-file": from_file,
        "fit-steadied": gx.fit(tied, 2),
        "fit-weighted": gx.fit(people, 2, columns=NAMES, sample_weight="weight"),
        "fit-classes": gx.fit(people, 2, columns=["job", "site", "count"], categorical="all"),
        "fit-adapted": gx.fit(table(20, 3), prior=plain),
        "fit-own-prior": gx.fit(rows, 2, prior=gx.Prior(0.1, 6, [0, 0, 0], np.eye(3))),
        "fit-fixed-covs": gx.fit(rows, 2, init=plain, fixed=["means", "covs"]),
        "fit-fixed-variances": gx.fit(rows, 2, covariance="diag", fixed={"covs": [[1, 1, 4], [1, 2, 4]]}),
        "mixed": mixed,
        "mixed-classes": mixed.marginal("job"),
        "robust": robust,
        "robust-component": fits["pair-tails"].model[0],
        "low-rank": low_rank,
        "low-rank-gaussian": low_rank[0],
        "conditional-mixed": mixed.conditional(["job", "a"]),
        "conditional-robust": robust.conditional(["c", "a"]),
        "conditional-low-rank": low_rank.conditional(["c", "a"]),
        "observed": plain.observe([[1, 0, 1]], [[1.0], [7.0], [3.0]], [[0.5]]),
        "observed-gaussian": plain[0].observe([[1, 0, 1]], [[1.0], [7.0]], [[0.5]]),
        "learned": learned,
        "learned-condition": learned.condition({"job": "cook"}).marginal(["a", "count"]),
        "learned-conditional": learned.conditional(["a", "job"]),
        "selection-cv": gx.select(numbers, [1, 2], covariance="diag", criterion="cv", tails=[None, "t"]),
        "selection-rank": gx.select(numbers, [1, 2], rank=[0, 1]),
        "groups": gx.fit_groups(people, [1, 2], by="site", columns=NAMES, covariance=["full", "diag"]),
        "groups-two-keys": gx.fit_groups(
            people, 2, by=["site", "count"], columns="a", sample_weight="weight"
        ),
        "groups-array": gx.fit_groups(tied, 2, by=np.arange(120) % 2),
        "merging": gx.merge_components(gx.fit(rows, 4), rows).cut(2),
        "ratio-test": gx.likelihood_ratio_test(whole, 1, resamples=9),
        "stability": fits["pair-noise"].stability(numbers, 3),
        "errors-mixed": fits["pair-categorical"].standard_errors(people, 8),
        "prior-model": gx.Prior(model=plain, relevance=4),
        "stream-shocked": shocked,
        "stream-named": gx.Stream(2, covariance="tied", reg=1e-3, columns=NAMES).update(survey(9000)),
        "GaussianMixture-partial": sk.GaussianMixture(2, random_state=0).partial_fit(whole),
        "GaussianMixture-partial-on": sk.GaussianMixture(2, random_state=0).fit(whole).partial_fit(whole),
        "GaussianMixture-new": sk.GaussianMixture(3),
        "MixtureRegressor-uncalibrated": sk.MixtureRegressor(2, calibrate=False).fit(rows[:, :2], rows[:, 2]),
        "MixtureRegressor-learn": sk.MixtureRegressor(learn=True, effort=0.2).fit(
            rows[:40, :2], rows[:40, 2]
        ),
        "MixtureClassifier-learn": sk.MixtureClassifier(learn=True, effort=0.2).fit(rows[:40], labels[:40]),
        "MixtureOutlierDetector-learn": sk.MixtureOutlierDetector(learn=True, effort=0.2).fit(rows[:80]),
        "MixtureImputer-learn": sk.MixtureImputer(learn=True).fit(rows[:30]),
    }


def _first_report(rows):
    reports = []
    gx.fit(rows, 2, progress=reports.append)
    return reports[0]


def answers(thing):
    """Numbers that the object gives, as a list of arrays."""
    rows, people = table(9, 5), survey(9, 5)
    match type(thing).__name__:
        case "Gaussian" | "Mixture" if thing.mean.shape == (3,):
            given = thing.condition({0: 1.0})
            return [thing.logpdf(rows), thing.impute(rows), thing.cov, given.cov, thing.sample(3, seed=0)]
        case "Mixture":
            return [thing.weights, thing.means, thing.covs]
        case "MixedMixture" | "RobustMixture":
            scores = [thing.logpdf(people), thing.posterior(people)]
            if "b" not in thing.names:
                return scores
            given = thing.condition({"a": 1.0}).marginal("b")
            return [*scores, thing.impute(some(people, thing.names))["b"], given.quantile([0.1, 0.9])]
        case "TableModel":
            assert thing.summary()
            asked = some(people, thing.names)
            return [thing.logpdf(asked), thing.impute(asked | {"a": np.full(9, np.nan)})["a"], thing.n_rows]
        case "TableConditional" | "MixedConditional" | "Conditional" if "job" in thing.given:
            return [thing.mean(people), thing.quantile(people, 0.1)]
        case "Posteriors":
            return [thing.weights, thing.means, thing.cov, thing.log_evidence, thing[1].cov]
        case "GroupFits":
            assert thing.summary()
            facts = [
                [row[key] or 0 for key in ("n_rows", "k", "loglik", "bic", "steadied")] for row in thing.table
            ]
            named = next(iter(thing.values())).model.names
            asked, by = (survey(), {}) if named else (rows, {"by": np.arange(9) % 2})
            last = list(thing.values())[-1]
            return [facts, thing.logpdf(asked, **by), thing.predict(asked, **by), *answers(last)]
        case "Merging":
            assert thing.summary()
            return [
                thing.entropy,
                thing.overlap,
                thing.suggested,
                thing.posterior(rows),
                thing.cut(3).weights,
            ]
        case "RatioTest":
            assert thing.summary()
            return [thing.k, thing.statistic, thing.loglik, thing.null_statistics, thing.p_value]
        case "Stability":
            assert thing.summary()
            return [thing.similarities, thing.jaccard, thing.noise]
        case "MixedErrors":
            return [*thing[:3], thing.probabilities["job"]]
        case "Conditional" | "RobustConditional":
            x = rows[:, :2]
            return [thing.mean(x), thing.cov(x), thing.quantile(x, 0.1), thing.logpdf(x, rows[:, 2:])]
        case "Fit":
            assert thing.summary()
            return [thing.bic, thing.icl, thing.history, *answers(thing.model)]
        case "Selection":
            assert thing.summary()
            return [[row["bic"] or 0 for row in thing.table], *answers(thing.best)]
        case "Stream":
            return [thing.n_rows, *(answers(thing.model) if thing.n_rows else [])]
        case "Prior" if thing.model:
            return [thing.relevance, *answers(thing.model)]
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
        case "GaussianMixture" if not hasattr(thing, "means_"):
            return [thing.n_components]
    return [thing.score_samples(rows), thing.predict_proba(rows), thing.covariances_]


def later_answers(thing):
    """The answers that the first release could not give."""
    if type(thing).__name__ == "MixtureRegressor":
        return [thing.predict_quantiles(table(9, 5)[:, :2], [0.1, 0.9])]
    if isinstance(thing, gx.Fit):
        return [thing.sabic, thing.n_parameters, len(thing.notes), len(thing.classes)]
    return []


def sequel(thing):
    """Numbers that come of more work: more rows for a stream, or for an estimator that goes on."""
    if isinstance(thing, gx.Stream):
        more = survey(500, 2) if thing.n_rows and thing.model.names else table(500, 2)
        return [np.sort(thing.update(more).model.means, axis=0)]
    if getattr(thing, "warm_start", False):
        return [thing.fit(table(200, 2)).means_]
    if hasattr(thing, "partial_fit") and hasattr(thing, "means_") and thing.covariance_type == "full":
        return [np.sort(thing.partial_fit(table(200, 2, gaps=False)).means_, axis=0)]
    return []


def checkpointed():
    """The data and options of each fit that is broken off."""
    whole = table(gaps=False)
    tied = np.c_[whole[:, :2], whole[:, 0] > 2]
    return {name: (table(), options) for name, options in FITS.items()} | {
        "categorical": (survey(), combined("categorical")),
        "weighted": (survey(), {"columns": NAMES, "sample_weight": "weight"}),
        "steadied": (tied, {}),
    }


def _listed(arrays):
    return [np.asarray(array).tolist() for array in arrays]


def _write(path, entries):
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(folder):
    folder.mkdir(exist_ok=True)
    _write(folder / "signatures.json", signatures())
    things, recorded = objects() | dict(pairs()), {}
    for name, thing in (things | more_objects(things)).items():
        (folder / f"{name}.pickle").write_bytes(stored := pickle.dumps(thing, 4))
        again = pickle.loads(stored)
        recorded[name] = {"answers": _listed(answers(again)), "later": _listed(later_answers(again))}
        if hasattr(thing, "save"):
            thing.save(folder / f"{name}.model.json")
        recorded[name]["sequel"] = _listed(sequel(again))
    for name, (data, options) in checkpointed().items():
        path = folder / f"checkpoint-{name}.json"
        path.unlink(missing_ok=True)
        gx.fit(data, 2, max_iter=2, tol=0, checkpoint=path, **options)
        recorded[f"checkpoint-{name}"] = gx.fit(data, 2, **options).loglik
    _write(folder / "answers.json", recorded)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
