"""The differences that the manual lists. Each name is a row of the table in docs/running.md."""

CUT_SHORT = "Cut short"
TERMINATED = "Terminated"
FATAL_SIGNAL = "Fatal signal"
OWNERS_DEATH = "Owner's death"
KILLED_KEEPER = "Killed keeper"
STOPPED_COMMAND = "Stopped command"
PARENT = "Parent"
ZOMBIE = "Zombie"
WARNINGS = "Warnings"
HELD_STDERR = "Held stderr"
# The generator never changes the user, which a user namespace would not allow.
USER = "User"
PID_NAMESPACE = "PID namespace"
WRAPPERS_PID = "Wrapper's PID"
WRAPPERS_SIGNALS = "Wrapper's signals"
WRAPPERS_STATUS = "Wrapper's status"
# Its row leads to docs/systems.md.
OTHER_SYSTEMS = "Other systems"

ALL = tuple(value for name, value in dict(globals()).items() if name.isupper())
# The last of these is an INT or a QUIT from the caller, which reaches the command's whole group.
_ASKED_FOR = (CUT_SHORT, TERMINATED, STOPPED_COMMAND, WRAPPERS_SIGNALS)
_FATAL = (FATAL_SIGNAL, KILLED_KEEPER, OWNERS_DEATH)
# The last is no ending, but a start that is refused with an error.
MAY_LOSE_WORK = (*_ASKED_FOR, *_FATAL, PID_NAMESPACE)
