"""Probability distributions, and the way that an answer says that it is undefined."""
