"""Thin Dagster wrappers: they call the steps and attach metadata."""
