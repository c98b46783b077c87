"""Neural readouts."""

from biols.errors import InputError

READOUTS: dict = {}


def read(data, linear, *, kind, previous, seed, device):
    if kind != "auto":
        raise InputError(f"The {kind} readout is not available.")
    return linear
