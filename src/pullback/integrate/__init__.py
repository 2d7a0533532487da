"""Ordinary differential equations, solved in a loop that compiles, batches and differentiates."""

from pullback.integrate.initial_value import solve_ivp

__all__ = ["solve_ivp"]
