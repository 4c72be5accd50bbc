"""A runner that looks after itself: hooks, quarantine and alerts."""
