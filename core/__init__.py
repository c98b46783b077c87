"""Types that every part of biols shares.

Shapes use one alphabet: `n` rows, `d` variables, `D` readout size, `p` posterior draws, `c` candidate designs.
Every matrix is `[source, target]`.
"""
