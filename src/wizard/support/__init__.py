"""Small helpers that know nothing of GPUs or of the wizard's steps."""
