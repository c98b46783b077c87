"""The papers' own posteriors: the thesis's Algorithm 4, DPM-DAG and DP-DAG. `engine` is the entry point."""
