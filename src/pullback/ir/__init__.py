"""What the compiler and the backends say to each other, as plain data."""
