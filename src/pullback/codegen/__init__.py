"""The kernel language, and the scalar formulas that every device shares."""
