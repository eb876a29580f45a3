"""Linear classifiers and regressors, with their cross-validation and scores."""
