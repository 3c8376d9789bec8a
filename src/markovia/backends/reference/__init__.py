"""Plain NumPy in log space: the specification that every other backend is tested against."""
