"""Chains over orders, graphs and unmixing matrices, with the mechanisms integrated out."""
