"""Update rules: from the moments of a pass to the next models."""
