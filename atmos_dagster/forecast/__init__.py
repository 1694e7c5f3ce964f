"""Live precipitation forecasts: when they are due, their input, their record and their verification."""
