"""What runs on a node, or over a directory that stands for one."""
