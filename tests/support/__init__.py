"""Models, drafters and files that the tests build for themselves."""
