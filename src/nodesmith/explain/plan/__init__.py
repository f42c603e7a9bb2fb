"""What a change would do, worked out by the functions that the controllers use."""
