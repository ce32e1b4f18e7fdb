"""A batch of observations as columns, and the checks that turn users' values into numbers and labels."""
