"""`train` against scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import StandardScaler

import cnnpipe
from cnnpipe.core.linear.descent import Objective
from cnnpipe.core.linear.losses import cross_entropy, squared_error
from cnnpipe.core.linear.matrix import Matrix
from cnnpipe.core.linear.plans import Plan, plan_fit
from cnnpipe.core.linear.problem import Training, pose
from cnnpipe.core.linear.training import fit_linear, validate_ridge
from cnnpipe.core.splits import assign_folds
from tests.helpers import attributes, chunk_files, load_array, peak_memory, read, refused, run


def table(n_rows, n_columns, n_classes=3, seed=0):
    """Rows with uneven scales, a constant column and a duplicate one; their classes; a numeric target."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, n_columns))
    signal = rows[:, :n_classes] + rng.normal(0, 0.5, (n_rows, n_classes)) + np.linspace(0, 1, n_classes)
    rows = rows * rng.uniform(0.5, 3, n_columns) + 2
    rows[:, -1], rows[:, -2] = 7, rows[:, 0]
    return rows, signal.argmax(axis=1), 100 + 5 * signal[:, 0]


def load_table(rows, **columns):
    return load_array(rows[:, None, None], "pooled.zarr", **columns)


def scores(rows):
    return rows @ read("model.zarr", "weights").T + read("model.zarr", "intercept")


@pytest.mark.parametrize("loss", [cross_entropy, squared_error])
def test_the_gradient_matches_finite_differences(loss):
    rng = np.random.default_rng(0)
    matrix, targets = Matrix.of(rng.normal(size=(20, 4))), rng.integers(3, size=20)
    objective = Objective(matrix, loss, targets, rng.dirichlet(np.ones(20), 2), 0.1, True)
    start, direction = (rng.integers(-64, 64, (2, 3, 5)) / 64 for _ in range(2))  # Exact in float32.
    slope = (objective.at(start + direction / 2**12).value - objective.at(start - direction / 2**12).value) * 2**11
    assert np.vdot(objective.at(start).gradient, direction) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("shape", [(200, 12), (40, 300)])
def test_softmax_reaches_the_minimum(shape, balance):
    rows, labels, _ = table(*shape)
    weights = 1 / (3 * np.bincount(labels)[labels]) if balance else np.full(len(rows), 1 / len(rows))
    rows[:, -1] = 0  # scikit-learn's weighted variance of a constant can come out negative.
    load_table(rows, labels=labels)
    cnnpipe.train(decay=0.01, balance=balance)
    scaler = StandardScaler().fit(rows, sample_weight=weights)
    peer = LogisticRegression(alpha=0.01, tol=1e-10, max_iter=5000).fit(scaler.transform(rows), labels, weights)

    def objective(z, slopes):
        return (np.logaddexp.reduce(z, axis=1) - z[np.arange(len(z)), labels]) @ weights + 0.005 * np.sum(slopes**2)

    ours = objective(scores(rows), read("model.zarr", "weights") * scaler.scale_)
    assert ours == pytest.approx(objective(peer.decision_function(scaler.transform(rows)), peer.coef_), abs=1e-5)
    assert attributes("model.zarr")["training"]["objective"] == pytest.approx(ours, abs=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 12), (40, 300)])
def test_ridge_matches_scikit_learn(shape, intercept):
    rows, _, targets = table(*shape)
    load_table(rows, targets=targets)
    cnnpipe.train(decay=0.03, standardize=False, intercept=intercept)
    peer = Ridge(alpha=0.03 * len(rows), fit_intercept=intercept).fit(rows, targets)
    np.testing.assert_allclose(read("model.zarr", "weights")[0], peer.coef_, atol=1e-5)
    np.testing.assert_allclose(scores(rows)[:, 0], peer.predict(rows), atol=1e-4)


@pytest.mark.parametrize("shape", [(120, 8), (30, 90)])
def test_ridge_validation_equals_refitting_without_each_group(shape):
    rows, labels, _ = table(*shape)
    groups = np.sort(np.arange(len(rows)) ** 2 % 23)
    groups = np.unique(groups, return_inverse=True)[1]
    load_table(rows, labels=labels, groups=groups)
    cnnpipe.train(loss="ridge", standardize=False, balance=True)
    is_wide, weights = shape[0] < shape[1], 1 / (3 * np.bincount(labels)[labels])
    parts, targets = groups if is_wide else assign_folds(labels, groups, 5, 0), 2 * np.eye(3)[labels] - 1
    assert all(len(set(parts[groups == group])) == 1 for group in groups)
    for trial in attributes("model.zarr")["training"]["cross_validation"]:
        errors = np.empty_like(targets)
        for out in (parts == part for part in set(parts)):
            peer = Ridge(trial["decay"] * (1 if is_wide else weights[~out].sum()))
            errors[out] = peer.fit(rows[~out], targets[~out], weights[~out]).predict(rows[out]) - targets[out]
        assert trial["loss"] == pytest.approx(0.5 * np.sum(errors**2, axis=1) @ weights, rel=1e-4)


@pytest.mark.parametrize("loss", ["softmax", "ridge"])
def test_validation_keeps_groups_together(loss):
    """Copies of a row with a random label can only be predicted by peeking at each other."""
    rng = np.random.default_rng(0)
    rows, labels = np.repeat(rng.normal(size=(40, 600)), 4, axis=0), np.repeat(np.arange(40) % 2, 4)
    validated = []
    for groups in (np.arange(160), np.arange(160) // 4):
        load_table(rows, labels=labels, groups=groups)
        validated.append(attributes(cnnpipe.train(loss=loss))["training"]["cross_validated_score"])
    assert validated[0] > 0.95
    assert validated[1] < 0.7


@pytest.mark.parametrize("loss", ["softmax", "ridge"])
@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 0, 0, 0, 0, 1, 2, 2]])
def test_classes_smaller_than_the_folds(labels, loss):
    load_table(rows := np.eye(3)[labels] + 0.01 * np.random.default_rng(0).random((len(labels), 3)), labels=labels)
    assert "cross-validated" in run("train", "--loss", loss).stderr
    assert scores(rows).shape == (len(labels), len(set(labels)))
    assert scores(rows)[0].argmax() == 0


@pytest.mark.parametrize("shape", [(120, 8), (30, 90)])
def test_validating_arrays_gives_what_train_reports(shape):
    rows, labels, targets = table(*shape)
    groups = np.arange(len(rows)) // 3
    for column, truth in (("labels", labels), ("targets", targets)):
        load_table(rows, groups=groups, **{column: truth})
        reported = attributes(cnnpipe.train(loss="ridge"))
        trial = validate_ridge(rows, truth, groups)
        assert trial.decay == reported["parameters"]["decay"]
        assert trial.score == pytest.approx(reported["training"]["cross_validated_score"])


def test_the_test_split_changes_nothing():
    rows, labels, _ = table(90, 10)
    splits = np.tile(["train", "train", "test"], 30)
    load_table(rows, labels=labels, split=splits)
    before = chunk_files(cnnpipe.train())
    rows[splits == "test"] *= 3
    load_table(rows, labels=np.where(splits == "test", 9, labels), split=splits)
    assert chunk_files(cnnpipe.train()) == before


def test_several_inputs_are_joined(pipeline):
    cnnpipe.pool(grid=1, output="coarse.zarr")
    run("train", "pooled.zarr", "coarse.zarr", "--decay", 0.1)
    joined = read("model.zarr", "weights")
    rows = np.hstack([read(path).reshape(75, -1) for path in ("pooled.zarr", "coarse.zarr")])
    load_array(rows[:45, None, None], "one.zarr", labels=np.arange(45) % 3)
    np.testing.assert_allclose(joined, read(cnnpipe.train("one.zarr", decay=0.1), "weights"), atol=1e-4)
    assert "differ in their images' ids" in refused("train", "pooled.zarr", "one.zarr")


@pytest.mark.parametrize("loss", ["softmax", "ridge"])
def test_a_matrix_beyond_memory_is_streamed(loss):
    rows = np.random.default_rng(0).standard_normal((24_000, 2400), np.float32)
    load_table(rows, labels=(rows[:, 0] + rows[:, 1] ** 2 > 1).astype(int))
    expected = attributes(cnnpipe.train(decay=1, loss=loss))["training"]["objective"]
    assert peak_memory("train", "--decay", 1, "--loss", loss, "--memory", "215M") < 215 * 2**20 < rows.nbytes
    assert attributes("model.zarr")["training"]["objective"] == pytest.approx(expected, abs=1e-5)


def test_stopping_early_is_reported(pipeline):
    assert "before converging" in run("train", "--max-iter", 2, "--decay", "1e-4").stderr
    assert not attributes("model.zarr")["training"]["converged"]


def test_bad_training_data():
    rows, labels, targets = table(10, 5)
    load_table(rows, labels=0 * labels)
    assert "one class only" in refused("train")
    load_table(rows, labels=labels, split=["test"] * 10)
    assert "no labelled training images" in refused("train")
    load_table(rows, labels=labels, groups=0 * labels)
    assert "two groups" in refused("train")
    load_table(0 * rows, labels=labels)
    assert "the same values" in refused("train")
    load_table(np.arange(30.0)[:, None], labels=(np.arange(30) / 7).astype(str))
    assert "--target-column" in refused("train")
    load_table(rows, targets=targets)
    assert "are for classes" in refused("train", "--loss", "softmax")


def test_a_calibrated_ridge_classifier_is_as_sure_as_it_is_right():
    rows, labels, _ = table(3000, 10)
    load_table(rows, labels=labels, split=np.repeat(["train", "test"], [1000, 2000]))
    cnnpipe.train(loss="ridge", calibrate=True)
    accuracy, probabilities = cnnpipe.evaluate()["accuracy"], read("evaluation.zarr", "probability")
    temperature = attributes("model.zarr")["training"]["temperature"]
    np.testing.assert_allclose(probabilities, softmax(scores(rows[1000:]) / temperature, axis=1))
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)
    assert cnnpipe.predict("pooled.zarr")[1000].probability == pytest.approx(probabilities[0].max())


@pytest.mark.parametrize("n_columns", [4, 40])
@pytest.mark.parametrize("decay", ["auto", 0.1])
def test_three_images_a_class_give_no_certainty(decay, n_columns):
    labels = np.arange(9) % 3
    load_table(np.eye(n_columns)[labels] + 0.01 * np.random.default_rng(0).random((9, n_columns)), labels=labels)
    cnnpipe.train(loss="ridge", calibrate=True, decay=decay, standardize=False)
    assert all(0.7 < row.probability < 0.999 for row in cnnpipe.predict("pooled.zarr"))


def test_a_model_without_skill_is_said_to_have_none(caplog):
    rows, labels, targets = table(400, 6)
    for truth, words in (({"labels": labels}, "the majority class"), ({"targets": targets}, "always answering")):
        for features, n_warnings in ((rows, 0), (rows[::-1], 2)):
            load_table(features, split=np.repeat(["train", "test"], 200), **truth)
            caplog.clear()
            cnnpipe.evaluate(cnnpipe.train())
            assert caplog.text.count(f"no better than {words}") == n_warnings


@pytest.mark.parametrize("noise", [0.01, 1, 10])
def test_the_search_brackets_the_best_decay_in_few_trials(noise):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(150, 60))
    targets = rows @ rng.normal(size=60) + rng.normal(0, noise, 150)
    load_table(rows, targets=targets)
    trials = attributes(cnnpipe.train())["training"]["cross_validation"]
    folds, scaled = assign_folds(np.zeros(150, int), np.arange(150), 5, 0), StandardScaler().fit_transform(rows)
    errors = [
        cross_val_predict(Ridge(120 * decay), scaled, targets, cv=PredefinedSplit(folds)) - targets
        for decay in np.logspace(-6, 2, 17)
    ]
    assert min(trial["loss"] for trial in trials) < 1.002 * 0.5 * np.square(errors).mean(axis=1).min()
    assert len(trials) <= (12 if noise < 1 else 7)


@pytest.mark.parametrize("shape", [(16_000, 10), (400, 150)])
def test_ridge_by_descent_agrees_with_the_closed_form(shape):
    """So many rows hold out only some of the folds, and so large a mean would swamp float32."""
    rows, _, targets = table(*shape)
    problem = pose(1e7 + targets, np.arange(len(rows)), Training())
    plans = Plan(0, True, closed_form=True), Plan(0, False, rank=64, n_remembered=3)
    exact, descended = (fit_linear(lambda: [rows], shape[1], problem, plan, lambda _: None) for plan in plans)
    assert problem.n_folds == (3 if len(rows) > 8000 else 5)
    assert descended.validated_score == pytest.approx(exact.validated_score, abs=0.005)
    fixed = pose(1e7 + targets, np.arange(len(rows)), Training(descended.decay))
    exact = fit_linear(lambda: [rows], shape[1], fixed, plans[0], print)
    np.testing.assert_allclose(descended.model.scores(rows), exact.model.scores(rows), rtol=0, atol=0.01)


def test_large_ridge_problems_are_planned_within_four_gigabytes():
    for n_rows, n_columns, is_exact in ((2000, 30_000, True), (8000, 10_000, False), (50_000, 8000, False)):
        problem = pose(np.arange(n_rows) % 10, np.arange(n_rows), Training(loss="ridge"))
        plan = plan_fit(problem, n_columns, 10**8, 2**40)
        assert (plan.closed_form, plan.in_memory, plan.peak_bytes < 3e9) == (is_exact, True, True)


def test_a_loud_irrelevant_column_does_not_end_the_search():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 5)) * [3000, 1, 1, 1, 1]
    load_table(rows, targets=rows[:, 1] + rng.normal(0, 0.1, 200))
    assert attributes(cnnpipe.train(standardize=False))["training"]["cross_validated_score"] > 0.95


@pytest.mark.parametrize("shared", [0, 30, 1000])
@pytest.mark.parametrize("preconditioner", [{"hessian_rows": 100}, {"rank": 64}], ids=str)
def test_either_preconditioner_leads_ridge_to_the_closed_form(preconditioner, shared):
    """Columns that nearly all say the same leave float32 the least room."""
    rows, labels, _ = table(600, 200)
    rows += shared * np.random.default_rng(1).normal(size=(600, 1))
    problem = pose(labels, np.arange(600), Training(1e-5, loss="ridge"))
    plans = Plan(0, True, closed_form=True), Plan(0, True, n_remembered=10, **preconditioner)
    exact, descended = (fit_linear(lambda: [rows], 200, problem, plan, print) for plan in plans)
    assert descended.objective == pytest.approx(exact.objective, abs=1e-5)


def test_many_small_classes_reach_the_minimum_and_their_centres_give_nothing_away():
    rng = np.random.default_rng(0)
    labels, noise = np.arange(350) % 70, rng.normal(size=(350, 40))
    load_table(noise, labels=labels)
    assert attributes(cnnpipe.train())["training"]["cross_validated_score"] < 0.04
    load_table(rows := noise + rng.normal(size=(70, 40))[labels], labels=labels)
    cnnpipe.train(decay=1e-3, standardize=False)
    peer = LogisticRegression(alpha=0.35, tol=1e-8, solver="newton-cg").fit(rows, labels)
    np.testing.assert_allclose(softmax(scores(rows), axis=1), peer.predict_proba(rows), atol=5e-3)
