"""Arrays in, arrays out. Nothing here knows the weather."""
