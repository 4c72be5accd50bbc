"""Checks many hosts over ssh, with the same code as checks this one."""
