"""gpu-setup: from a bare machine to a PyTorch that is shown to run on its GPU."""
