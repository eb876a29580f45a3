"""scikit-learn on pooled.zarr.

tune DECAY MINIMUM        the fastest solver and tolerance that come within 1e-5 of the minimum
fit DECAY SOLVER TOL      one softmax fit, with no intercept or standardizing
validate LOSS DECAYS FOLDS TOL   the same cross-validation that `cnnpipe train` ran
"""

import json
import sys
import time
import warnings

import numpy as np
import zarr
from sklearn import linear_model, model_selection, preprocessing

warnings.simplefilter("ignore")
maps = zarr.open_group("pooled.zarr", mode="r")
is_train = maps["split"][:] == "train"
n_rows = int(is_train.sum())
x = maps["data"][:n_rows].reshape(n_rows, -1)
y = np.unique(maps["label"][:n_rows], return_inverse=True)[1]


def fit(decay, solver, tolerance):
    settings = {"solver": solver, "tol": float(tolerance), "fit_intercept": False, "max_iter": 400}
    start = time.perf_counter()
    weights = linear_model.LogisticRegression(alpha=n_rows * float(decay), **settings).fit(x, y).coef_
    return time.perf_counter() - start, weights


def tune(decay, minimum):
    """The other solvers take many times as long on these shapes."""
    results = []
    for solver in ("newton-cg", "lbfgs"):
        for tolerance in (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7):
            seconds, weights = fit(decay, solver, tolerance)
            scores = (x @ weights.T).astype(float)
            loss = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(n_rows), y]
            if loss.mean() + float(decay) / 2 * np.square(weights, dtype=float).sum() < float(minimum) + 1e-5:
                results.append((seconds, solver, tolerance))
            if results and seconds >= min(results)[0]:
                break
    print(json.dumps(min(results)))


def validate(loss, decays, n_folds, tolerance):
    penalties, scaled = n_rows * np.array(json.loads(decays)), preprocessing.StandardScaler(copy=False).fit_transform(x)
    if loss == "ridge":
        linear_model.RidgeClassifierCV(penalties).fit(scaled, y)
    else:
        folds = list(model_selection.StratifiedKFold(5).split(scaled, y))[: int(n_folds)]
        settings = {"cv": folds, "solver": "newton-cg", "tol": float(tolerance)}
        linear_model.LogisticRegressionCV(alphas=penalties, **settings).fit(scaled, y)


{"tune": tune, "fit": fit, "validate": validate}[sys.argv[1]](*sys.argv[2:])
