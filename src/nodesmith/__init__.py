"""Make disk images, machine config and CA trust really reach Kubernetes nodes."""

__version__ = "0.2.0"
