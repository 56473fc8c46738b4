"""Fitting rows that are seen once."""
