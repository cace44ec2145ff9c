"""The exit codes."""

OK = 0
FOUND = 1
"""A divergence, a problem in a transcript, or a turn that did not complete."""
ERROR = 2
"""The command could not do its job: its arguments, input, agent or store are at fault."""
WAITING = 3
"""The turn waits for an answer."""
INTERRUPTED = 130
PIPE_CLOSED = 141
