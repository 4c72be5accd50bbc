"""Words an outcome as one Report, and renders that in each format."""
