from tests.compatibility.previous import previous

__all__ = ["previous"]
