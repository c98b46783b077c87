"""Taking in results: which experiment they answer, and whether they were told before."""
