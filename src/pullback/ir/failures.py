"""Messages of the errors that both a twin and its kernel raise."""

NOT_DEFINITE = "cholesky: the matrix is not positive definite. Add a small multiple of the identity"
