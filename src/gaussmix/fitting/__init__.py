"""Fitting: one EM loop, and the rules, starts and searches around it."""
