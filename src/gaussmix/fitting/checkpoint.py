"""A long fit's latest model, kept on disk as a model file so that the same call goes on from it."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gaussmix._stored.checkpoints import settings_implied
from gaussmix._types import Floats, Ints, Seed
from gaussmix.engine.batch import Fitted, on_gaussian_scale
from gaussmix.engine.loop import State
from gaussmix.engine.rules.prior import Prior
from gaussmix.engine.rules.steady import Steadying
from gaussmix.errors import printable
from gaussmix.models import model_file
from gaussmix.models.transforms import Transform
from gaussmix.search.final import FinalRuns, Run, Start
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import CollapseCheck

# Writing takes at most about this share of the fit's time.
_SHARE = 0.05
# How far the same sum may move with the machine, the partitions or float32 lanes.
_ROUNDING = 1e-5


class Checkpoint:
    """The file of one fit, which is known by its data and by the options that decide its optimum.

    Attributes:
        model: What an earlier run left, or None.
        history: That run's objectives.
        transforms: Its transforms, with the exponents that it had reached, or else those that were asked for.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        problem: Problem,
        init: Fitted | Ints | None,
        seed: Seed,
        transforms: Mapping[int, Transform],
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or os.path.isdir(path):
            raise ValueError(f"checkpoint must be the name of a file, not {path!r:.200}.")
        self._path, self._label, self._problem = os.path.abspath(path), printable(os.fspath(path)), problem
        self._data = _measures(problem)
        self._identity = partial(_options, problem, init, seed, transforms)
        self._options = self._identity()
        self.model: Fitted | None = None
        self.history: list[float] = []
        self.transforms = transforms
        self._loglik = self._due = 0.0
        self._unwritten: tuple[Problem, State, Steadying | None] | None = None
        self._steadying: Steadying | None = None
        if os.path.isfile(path) and os.path.getsize(path):
            self._resume()
        self._objectives = self.history

    def _resume(self) -> None:
        try:
            model, record = model_file.read(self._path)
            saved: Any = (record or {})["checkpoint"]
            data, history = (np.array(saved[key], np.float64, ndmin=1) for key in ("data", "history"))
            options, self._loglik = dict(saved["options"]), float(saved["loglik"])
            if steadying := saved.get("steadying"):
                self._steadying = _as_steadying(steadying, self._problem)
            if not (isinstance(model, Fitted) and history.ndim == 1 and np.isfinite(history.max())):
                raise ValueError
        except (TypeError, KeyError, ValueError) as error:
            raise ValueError(
                f"{self._label} exists, and is not a whole checkpoint. Name another file, or delete it."
            ) from error
        if data.shape != self._data.shape or not _same_data(data, self._data):
            raise self._foreign("of other data")
        if implied := settings_implied(options):
            self._problem.settings, options = replace(self._problem.settings, **implied), options | implied
            self._options = self._identity()
        if changed := [
            name for name in self._options | options if options.get(name) != self._options.get(name)
        ]:
            raise self._foreign(f"that differs in {' and '.join(changed)}")
        self.model, self.history = model, history.tolist()
        self.transforms = {self._problem.numeric.index(j): own for j, own in model._transforms.items()}

    def _foreign(self, origin: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self._label} comes from a fit {origin}. Delete it, or name another file."
        )

    def resumed(self, final: FinalRuns, check: CollapseCheck) -> Run | None:
        """The earlier run taken to its end. None if there is none, or an unbroken fit would now turn from it."""
        if self.model is None:
            return None
        problem, earlier = final.problem, self.history
        start = Start(problem.rule().start(on_gaussian_scale(self.model)), steadying=self._steadying)
        ran = final._replace(steps_taken=len(earlier) - 1).converge(start)
        ran = ran._replace(history=earlier[:-1] + ran.history)
        if self._steadying is not None:
            plain = FinalRuns(problem).converge(Start(ran.state.estimate), while_sound=True)
            return ran._replace(collapsed=plain.state)
        if (self._options["init"] is None or problem.settings.may_steady) and check.worst(
            ran.state, problem.survey
        ):
            self.model, self.history = None, []
            return None
        return ran

    def note(self, problem: Problem, step: int, state: State, steadying: Steadying | None) -> None:
        """Take the state after a step, and write it if that is due."""
        if step < len(self.history):
            # Columns can keep their means and spreads and still be related otherwise.
            slack = _ROUNDING * (abs(self._loglik) + self._problem.survey.total)
            if self._problem.settings.method == "em" and not abs(state.loglik[0] - self._loglik) <= slack:
                raise self._foreign("of other data")
            return
        # The run of another finalist counts from 0 again.
        self._keep(problem, [*self._objectives[:step], float(state.objective[0])], state, steadying)

    def note_run(self, problem: Problem, ran: Run) -> None:
        """Take a whole run, as under better exponents."""
        self._keep(problem, ran.history, ran.state, ran.start.steadying)

    def _keep(
        self, problem: Problem, history: list[float], state: State, steadying: Steadying | None
    ) -> None:
        self._objectives, self._unwritten = history, (problem, state, steadying)
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        """Write the latest state, unless it is on disk. After a Ctrl-C in here, a second call does the work."""
        if self._unwritten is None:
            return
        began, (problem, state, steadying) = time.monotonic(), self._unwritten
        record = {
            "options": self._options,
            "data": self._data.tolist(),
            "loglik": float(state.loglik[0]),
            "history": self._objectives,
        }
        if steadying is not None:
            record["steadying"] = {
                name: np.asarray(part).tolist() for name, part in steadying._asdict().items()
            }
        model = problem.model(state.estimate, slice(None))
        try:
            model_file.write(model, self._path, {"checkpoint": record})
        except OSError as error:
            self._unwritten = None
            raise OSError(
                error.errno,
                f"The checkpoint {self._label} could not be written ({error.strerror}). Any earlier one is "
                "intact. Make room or name another file, and run the same fit again.",
            ) from None
        self._unwritten, self._due = None, began + (time.monotonic() - began) / _SHARE


def _options(
    problem: Problem,
    init: Fitted | Ints | None,
    seed: Seed,
    transforms: Mapping[int, Transform],
) -> dict[str, Any]:
    """How long to run, and on what, may change between runs. These may not."""
    settings = problem.settings
    return {
        "k": problem.k,
        "covariance": problem.family.code,
        "columns": problem.names and list(problem.names),
        "init": _digest(*_parts(init)),
        "reg": None if settings.reg is None else float(settings.reg),
        "seed": int(seed) if isinstance(seed, Integral) else None,
        "effort": float(settings.effort),
        "prior": settings.prior and _digest(*_prior_parts(settings.prior)),
        "fixed": _digest(*settings.fixed),
        "method": settings.method,
        "choose": settings.choose,
        "categorical": problem.categories
        and _digest(list(repr(problem.source.levels).encode()), problem.survey.levels),
        "tails": settings.tails,
        "noise": settings.noise or None,
        "rank": problem.family.rank or None,
        "transform": [f"{j} {type(own).__name__} {own.domain}" for j, own in transforms.items()] or None,
    } | {field.option: repr(field.asked) for field in problem.source.fields.values()}


def _parts(init: Fitted | Ints | None) -> tuple[Any, ...]:
    if not isinstance(init, Fitted):
        return (init,)
    if init.levels:
        return init.weights, init._probabilities, *_parts(init._base)
    base = init._base
    return init.weights, base.means, base._covariances.variances if base.rank else base._covariances.covs


def _prior_parts(prior: Prior) -> tuple[Any, ...]:
    if prior.model is None:
        return prior.shrinkage, prior.dof, prior.mean, prior.scale
    return prior.relevance, *_parts(prior.model)


def _as_steadying(saved: Any, problem: Problem) -> Steadying:
    found, d = Steadying(**saved), problem.d
    shape = (1, -1, *problem.form.shape(1, d)[1:])
    target = None if found.target is None else np.reshape(np.array(found.target, np.float64), shape)
    blur = np.reshape(np.array(found.blur, np.float64), d)
    return Steadying(blur, float(found.pull), target=target, rank=int(found.rank))


def _digest(*parts: Any) -> str | None:
    """Rounded to 32 bits, since a start that is computed again may differ in its last digits."""
    if all(part is None for part in parts):
        return None
    digest = hashlib.sha256()
    for part in parts:
        with np.errstate(over="ignore"):
            digest.update(b"none" if part is None else np.asarray(part, "<f4").tobytes())
    return digest.hexdigest()[:16]


def _measures(problem: Problem) -> Floats:
    """(5, d): the counts of rows and of gaps, and each column's weight, mean and standard deviation."""
    survey = problem.survey
    counts = (np.full(problem.d, count) for count in (survey.n_rows, survey.n_missing))
    return np.array([*counts, survey.observed, survey.mean, np.sqrt(survey.variance)])


def _same_data(saved: Floats, found: Floats) -> bool:
    _, _, weight, mean, sd = found
    moved = 1e-8 * sd + 1e-13 * np.abs(mean)
    return bool((np.abs(saved - found) <= [0 * weight, 0 * weight, 1e-9 * weight, moved, moved]).all())
