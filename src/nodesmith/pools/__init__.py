"""Rollouts of a revision, to Cluster API machines or to hosts."""
