"""Skill and speed, each beside its peer. `make bench` runs them; docs/performance.md has the results."""
