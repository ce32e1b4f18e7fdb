"""Hierarchical Bayes: what similar streams say of each other."""
