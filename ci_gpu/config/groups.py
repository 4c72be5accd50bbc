"""The groups that options come in. The help and the manual list options by group, in this order."""

from ci_gpu.util.tuples import NamedTuple


class Group(NamedTuple):
    """Options that belong together."""

    title: str
    travels: bool = False  # its options are sent to a fleet's hosts


OWNERSHIP = Group("What may be ended", travels=True)
ENDING = Group("Ending leftovers", travels=True)
GPUS = Group("Selecting and reading the GPUs", travels=True)
GATE = Group("The gate", travels=True)
CLAIMS = Group("Sharing a host")
PROBE = Group("Proving that CUDA works", travels=True)
REACTIONS = Group("Reacting to a lasting fault")
BURN_AFTER_GATE = Group("Burning after the gate")
BURN = Group("The burn")
FLEET = Group("Checking other hosts")
LAUNCH = Group("Launching ranks")
HISTORY = Group("Reading the history")
REPORTS = Group("Reports")

ALL = (OWNERSHIP, ENDING, GPUS, GATE, CLAIMS, PROBE, REACTIONS, BURN_AFTER_GATE, BURN, FLEET, LAUNCH, HISTORY, REPORTS)
