"""Words a run's state as one Report, and renders that in each format."""
