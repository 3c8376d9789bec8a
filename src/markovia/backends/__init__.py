"""The recursions and densities, behind one interface over arrays and descriptions."""
