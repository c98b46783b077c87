"""The default posterior: chains over orders, graphs and encoders, with the mechanisms integrated out."""
