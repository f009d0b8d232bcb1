"""One file for each family of models, built from `parts` and listed in `registry`."""
