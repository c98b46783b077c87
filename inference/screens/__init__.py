"""Screens: knocks and doses, which fix what each does to the readout, and only some of the edges."""
