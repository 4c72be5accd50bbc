"""What each GPU vendor's driver says of its GPUs."""
