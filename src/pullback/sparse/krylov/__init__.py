"""The iterations of the Krylov methods, as in Saad, Iterative Methods for Sparse Linear Systems."""
