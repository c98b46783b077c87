"""The posterior under every flaw at once: a search over which terms there are, on a Laplace approximation."""
