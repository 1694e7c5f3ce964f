"""Outside formats and services in, tidy tables out. Nothing here knows a model."""
