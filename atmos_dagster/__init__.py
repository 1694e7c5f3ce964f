"""Verified precipitation models from atmospheric data, orchestrated by Dagster."""
