"""The `encoder` readout: a convolutional network, for things that move, turn, grow or change colour."""
