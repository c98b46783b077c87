"""The default posterior: chains over orders, graphs and unmixing, with the mechanisms integrated out."""
