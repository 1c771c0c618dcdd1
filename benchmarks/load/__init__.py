"""Thousands of mock agents in one process, which speak the real protocol over TLS."""
