"""Golden images and disks, as files or as CDI DataVolumes."""
