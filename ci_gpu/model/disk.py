"""A disk, as far as --expect needs to know one."""

from ci_gpu.util.tuples import NamedTuple


class Disk(NamedTuple):
    """The file system that a folder is on. Sizes are in bytes."""

    folder: str
    free: int  # for users other than root
    total: int
