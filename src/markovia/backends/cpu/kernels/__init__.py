"""Compiled loops over tiles. They check no bounds and allocate nothing."""
