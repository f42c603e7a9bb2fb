"""A merged config and facts about a Linux host, to files and actions. No I/O."""
