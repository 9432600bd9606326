"""Pieces that several error messages share."""

import numbers


def show(value: object) -> str:
    """Write a value for a message. Python refuses to print an int of thousands of digits."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return str(value) if isinstance(value, numbers.Number) else repr(value)


def valid_indices(size: int) -> str:
    return f"valid indices are {-size} to {size - 1}" if size else "no index is valid"


def bad_int(index: int, axis: int, size: int) -> str:
    return f"an index is {show(index)}, but axis {axis} of x has size {size}: {valid_indices(size)}"
