"""Compiled routines on plain arrays. They run on the host, whichever backend is in use."""
