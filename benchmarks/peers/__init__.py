"""What users run today, and the wire alone."""
