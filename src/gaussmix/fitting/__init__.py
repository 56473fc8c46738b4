"""The verbs that fit: their options, and what they return."""
