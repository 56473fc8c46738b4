"""A long fit's latest model, kept on disk as a model file so that the same call goes on from it."""

from __future__ import annotations

import os
import time
from typing import Any

import numpy as np

from gaussmix.distributions import Mixture, model_file
from gaussmix.fitting.families import Family
from gaussmix.fitting.loop import State
from gaussmix.fitting.problem import Problem

# Writing takes at most about this share of the fit's time.
_SHARE = 0.05


class Checkpoint:
    """Attributes:
    model: What an earlier run left, or None.
    history: That run's objectives.
    """

    def __init__(self, path: str | os.PathLike[str], problem: Problem, family: Family) -> None:
        self.path, self.problem, self._due = path, problem, 0.0
        self._latest: State | None = None
        self.model: Mixture | None = None
        self.history: list[float] = []
        survey, settings = problem.survey, problem.settings
        held = [None if part is None else part.tolist() for part in settings.fixed]
        self._options = repr(
            [problem.k, family.code, problem.names, settings.reg, settings.method, settings.prior, held]
        )
        self._data = [
            survey.length,
            survey.n_missing,
            survey.total,
            *survey.mean.tolist(),
            *survey.squares.tolist(),
        ]
        if os.path.exists(path) and os.path.getsize(path):
            self._resume()
        elif not os.access(os.path.dirname(os.path.abspath(path)), os.W_OK):
            raise ValueError(
                f"The checkpoint {os.fspath(path)} cannot be written. Name a folder that exists."
            )

    def _resume(self) -> None:
        model, record = model_file.read(self.path)
        saved: Any = (record or {}).get("checkpoint")
        try:
            data, history = (np.array(saved[key], np.float64, ndmin=1) for key in ("data", "history"))
            options = saved["options"]
        except (TypeError, KeyError, ValueError):
            raise ValueError(
                f"{os.fspath(self.path)} is a model but not a checkpoint. Name another file."
            ) from None
        survey = self.problem.survey
        slack = 1e-9 * (np.abs(self._data) + np.r_[0, 0, 0, np.sqrt(survey.variance), 0 * survey.mean])
        same_data = data.shape == slack.shape and (np.abs(data - self._data) <= slack).all()
        if not (same_data and options == self._options and isinstance(model, Mixture) and len(history)):
            origin = "with other options" if same_data else "of other data"
            raise ValueError(
                f"The checkpoint {os.fspath(self.path)} comes from a fit {origin}. "
                "Delete it, or name another file."
            )
        self.model, self.history = model, history.tolist()

    def note(self, state: State) -> None:
        """Take the state after a step, and write it if that is due."""
        self._latest = state
        self.history.append(float(state.objective[0]))
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        if self._latest is None:
            return
        began, state, self._latest = time.monotonic(), self._latest, None
        record = {"checkpoint": {"options": self._options, "data": self._data, "history": self.history}}
        try:
            model_file.write(state.estimate.mixture(slice(None), self.problem.names), self.path, record)
        except OSError as error:
            raise OSError(
                error.errno,
                f"The checkpoint could not be written ({error.strerror}). Any earlier one is intact: "
                "make room or name another file, and run the same fit again",
                os.fspath(self.path),
            ) from None
        self._due = began + (time.monotonic() - began) / _SHARE
