"""A turn as a state machine, with no I/O and no clock: it is told what happened, and returns what to do."""
