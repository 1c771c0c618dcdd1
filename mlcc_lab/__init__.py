"""The testbed, the bench and the simulator."""
