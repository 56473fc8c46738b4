"""Draw the pictures in the docs: python docs/images/make.py"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import gaussmix as gx

HERE = Path(__file__).resolve().parent
MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def canvas(width, height):
    return Figure(figsize=(width, height), layout="constrained")


def save(figure, name):
    """A palette makes the file a third of the size."""
    path = HERE / f"{name}.png"
    figure.savefig(path, dpi=125)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)


def forked(n=900):
    """A response that follows one curve, and then either of two."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, n)
    branch = rng.choice([-1, 1], n) * 0.75 * np.maximum(x - 4, 0)
    return {"x": x, "y": np.sin(x / 1.2) + branch + rng.normal(0, 0.25 + 0.025 * x)}


def deconvolution(n=5000):
    """A thin ring, under errors up to four times its width."""
    rng = np.random.default_rng(0)
    angle, sds = rng.uniform(0, 2 * np.pi, n), rng.uniform(0.1, 0.4, (n, 2))
    exact = np.column_stack([np.cos(angle), np.sin(angle)]) + 0.1 * rng.normal(size=(n, 2))
    rows = pd.DataFrame(exact + sds * rng.normal(size=(n, 2)), columns=["x", "y"])
    model = gx.fit(rows, 10, covariance="EEV", error_cov=sds**2).model
    figure = canvas(10.5, 3.7)
    axes = figure.subplots(1, 3, sharex=True, sharey=True)
    gx.plot.contours(gx.fit(rows, 10, covariance="EEV"), rows, probability=[0.5, 0.9], ax=axes[0])
    gx.plot.contours(model, pd.DataFrame(exact, columns=["x", "y"]), probability=[0.5, 0.9], ax=axes[1])
    gx.plot.contours(model, model.denoise(rows, sds**2)[0], probability=[0.5, 0.9], ax=axes[2])
    titles = "Plain fit, over the measurements", "Deconvolved, over the unseen truth", "Denoised rows"
    for ax, title in zip(axes, titles, strict=True):
        ax.set(aspect="equal", xlim=(-2.1, 2.1), ylim=(-2.1, 2.1))
        ax.set_title(title, size="medium")
    save(figure, "deconvolution")


def shapes(n=2500):
    """Two moons, and a ring around a blob."""
    rng = np.random.default_rng(0)
    turn, kind = rng.random(n), rng.integers(4, size=n)
    moon, ring = np.exp(1j * np.pi * turn), np.exp(2j * np.pi * turn)
    points = np.choose(kind, [moon, 1 + 0.5j - moon, 3.7 + 0.25j + ring, 3.7 + 0.25j + 0.4 * turn * ring**97])
    rows = pd.DataFrame({"x": points.real, "y": points.imag}) + rng.normal(0, 0.07, (n, 2))
    fit, figure = gx.fit(rows, 4, shape="any"), canvas(10.5, 3.2)
    left, right = figure.subfigures(1, 2, width_ratios=[3, 2])
    gx.plot.clusters(fit, rows, ax=left).get_legend().remove()
    gx.plot.tree(fit, ax=right)
    save(figure, "shapes")


def covariates():
    penguins = pd.read_csv(HERE.parents[1] / "examples" / "penguins.csv").dropna()
    fit = gx.fit(
        penguins, 3, columns="bill_depth_mm", predictors="bill_length_mm", covariates="flipper_length_mm"
    )
    left, right = (figure := canvas(10, 3.7)).subfigures(1, 2)
    gx.plot.lines(fit, penguins, ax=left)
    gx.plot.membership(fit, penguins, ax=right)
    save(figure, "covariates")


def main():
    penguins = pd.read_csv(HERE.parents[1] / "examples" / "penguins.csv")[MEASURES]
    fit, rows = gx.fit(penguins, 3), forked()

    figure = canvas(10.5, 3.9)
    left, right = figure.subplots(1, 2)
    gx.plot.clusters(fit, penguins, ["bill_length_mm", "flipper_length_mm"], probability=0.9, ax=left)
    gx.plot.regression(gx.fit(rows, 6), rows, ax=right)
    for ax, title in ((left, "Clusters of penguins"), (right, "A response with two branches")):
        ax.set_title(title, size="medium")
        ax.spines[["top", "right"]].set_visible(False)
    save(figure, "readme")

    figure = canvas(11, 3.5)
    panels = figure.subfigures(1, 3)
    gx.plot.density(fit, penguins, "flipper_length_mm", ax=panels[0])
    gx.plot.contours(fit, penguins, ax=panels[1])
    gx.plot.surface(fit, ax=panels[2])
    save(figure, "densities")

    gx.plot.pairs(fit, penguins, ax=(figure := canvas(7, 7)))
    save(figure, "pairs")

    gx.plot.conditioning(fit, penguins, at=[38, 48], ax=(figure := canvas(8.4, 3.6)))
    save(figure, "conditioning")

    figure = canvas(10.5, 3.9)
    panels = figure.subfigures(1, 2, width_ratios=[4, 6])
    gx.plot.convergence(gx.fit(penguins, init=np.arange(len(penguins)) % 3), ax=panels[0])
    gx.plot.selection(gx.select(penguins, k=range(1, 7)), ax=panels[1])
    save(figure, "fits")

    deconvolution()
    shapes()
    covariates()


if __name__ == "__main__":
    main()
