"""Array types, validation, immutability, parameter domains, threads and serialization."""
