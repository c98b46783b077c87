"""The BIOLS model: what is done, the priors, the mechanisms, and the Pyro program that joins them."""
