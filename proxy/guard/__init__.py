"""Events in; what to release and the verdict out. No I/O, no clock."""
