"""The cache's housekeeping: who is using it, how large it is, and what may go."""
