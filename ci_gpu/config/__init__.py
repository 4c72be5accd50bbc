"""The commands and their options, values as people type them, and the secrets."""
