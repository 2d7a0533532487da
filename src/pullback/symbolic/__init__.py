"""Expressions: variables, their derivatives, and graph files."""
