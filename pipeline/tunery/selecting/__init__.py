"""Learning from the store which candidates win, for problems that nobody has tuned."""
