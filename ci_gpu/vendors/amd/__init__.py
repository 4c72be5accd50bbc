"""AMD GPUs, read from sysfs."""
