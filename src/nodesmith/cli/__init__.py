"""Arguments and presentation, one file a command."""
