"""fit_groups against a loop of scikit-learn."""

import numpy as np
import pandas as pd
from common import duration, figure, seconds, size
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import gaussmix as gx

GROUPS, PEER_GROUPS, K = size(10_000), size(200), 2


def table(d, groups=GROUPS, seed=0):
    """Shuffled rows. A group has 60 to 400, in two clusters of their own shapes, about 1 to 6 deviations apart."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.arange(groups).repeat(rng.integers(60, 401, groups)))
    second = (rng.random(len(group)) < rng.uniform(0.25, 0.75, groups)[group]).astype(int)
    roots, apart = np.eye(d) + 0.2 * rng.normal(size=(groups, 2, d, d)), rng.normal(size=(groups, d))
    apart *= rng.uniform(1, 6, (groups, 1)) / np.linalg.norm(apart, axis=1, keepdims=True)
    rows = np.einsum("ni,nij->nj", rng.normal(size=(len(group), d)), roots[group, second])
    rows += 5 * rng.normal(size=(groups, d))[group] + second[:, None] * apart[group]
    return pd.DataFrame(rows, columns=[f"x{j}" for j in range(d)]).assign(group=group)


def compare(d):
    """The peer is timed on the first groups only, and that time is scaled up to all of them."""
    frame, found = table(d), {}
    parts = [part.to_numpy()[:, :d] for _, part in frame[frame.group < PEER_GROUPS].groupby("group")]

    def ours():
        found["ours"] = gx.fit_groups(frame, K, by="group")

    def loop():
        found["peer"] = [GaussianMixture(K, random_state=0).fit(part) for part in parts]

    # The peer gets its groups ready cut, and whichever number of threads suits it better. The three take turns.
    own = peer = np.inf
    for _ in range(3):
        with threadpool_limits(1):
            alone = seconds(loop, 1)
        own = min(own, seconds(ours, 1))
        peer = min(peer, min(alone, seconds(loop, 1)) * GROUPS / PEER_GROUPS)
    theirs = [model.score(part) * len(part) for model, part in zip(found["peer"], parts, strict=True)]
    gains = np.array([row["loglik"] for row in found["ours"].table[:PEER_GROUPS]]) - theirs
    return {
        "Columns": d,
        "`fit_groups`": duration(own),
        "Times as fast": figure(peer / own),
        "Mean gain, nats": f"{gains.mean():+.1f}",
        "Likelier": f"{np.mean(gains > 0.1):.0%}",
        "Less likely": f"{np.mean(gains < -0.1):.0%}",
    }


def speed():
    yield from map(compare, (1, 2, 4))
