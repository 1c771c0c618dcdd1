"""What the Helm chart runs beside the switch and the agents, for certificates and saved state."""
