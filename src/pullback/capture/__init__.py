"""`compile`: recording a Python function, and checking that the recording still holds."""
