"""Sources feed rows to the EM loop."""
