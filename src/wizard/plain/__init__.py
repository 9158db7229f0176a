"""The front end for terminals that cannot draw, and for scripts."""
