"""Frozen records of the input and the result, validated once, at the boundary."""
