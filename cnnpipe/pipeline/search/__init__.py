"""How `fit` chooses a stack, by validation on the training split alone."""
