"""Stand-ins for what the tests cannot have: gigabyte wheels, their hosts, and NVIDIA's driver."""
