"""How a variable follows its causes: local scores, draws and simulation."""
