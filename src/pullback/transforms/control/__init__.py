"""Loops and branches that can be recorded, with their derivatives and their batches."""
