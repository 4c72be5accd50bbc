"""The stages, and the pipeline that orders them."""
