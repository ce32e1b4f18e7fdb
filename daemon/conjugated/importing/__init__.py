"""`conjugated import`: files in, each row once."""
