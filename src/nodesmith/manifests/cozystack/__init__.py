"""Turns the values and objects of Cozystack's charts into manifests."""
