"""Users' files to resources."""
