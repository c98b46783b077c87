"""What a campaign shows: CSV results, `status` and progress."""
