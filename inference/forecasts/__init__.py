"""What an experiment would show and teach, in closed form."""
