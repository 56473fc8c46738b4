"""The search for a good optimum."""
