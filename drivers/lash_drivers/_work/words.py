"""What a job tells the model when the user's code has given it nothing to say.

These go into events, which a replay takes from the record, so a rewording needs no new rules.
"""

INTERRUPTED = "The call was interrupted. It may or may not have taken effect."
NOT_STARTED = "The work was cancelled before it started."
RESULT_LOST = "The call ran, so do not repeat it, but its result is lost. {why}"
DOUBT = "may or may not have taken effect"  # an error that has this needs no GAVE_UP
GAVE_UP = "{why}. It may or may not have taken effect; check before you try it again."
WITHHELD = "The call ran, but its result is withheld, because a hook that checks results failed."
NOT_STORED = "The work ran, but its result could not be stored ({why})."
STATE_NOT_STORED = "The work ran, but ctx.state[{key!r}] cannot be stored. {why}"
SANDBOX_LOST = "The sandbox could not run it: {why}"
CHECK_FAILED = "a check failed ({why})"
UNANSWERED = "the question could not be answered ({why})"

CLEARED = "[This result has been cleared to save room.]"
READ_AGAIN = ' [To see it again, call `read_result` with id "{id}".]'
READ_ON = "\n[{left} more bytes: call again with offset {offset}.]"
NO_SUCH_RESULT = "No result has the id {id!r}. Use the id in the note at the end of the result."
BAD_OFFSET = "The offset must be from 0 to {size}."
