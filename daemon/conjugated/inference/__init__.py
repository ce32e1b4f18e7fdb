"""What is computed from the statistics of streams when someone asks."""
