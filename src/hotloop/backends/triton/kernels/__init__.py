"""Triton code. Addresses and sizes arrive as int64; arguments in capitals are known at compile time."""
