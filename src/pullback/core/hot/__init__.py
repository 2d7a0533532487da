"""The usual case of `dispatch` in native code, for a process that runs many small operations."""
