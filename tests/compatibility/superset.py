"""Whether data holds all that other data held."""


def lost(before, after, path=""):
    """Yields each path at which `after` lacks something or has another value, with both values."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            yield from lost(value, after.get(key, "nothing"), f"{path}.{key}")
    elif isinstance(before, list) and isinstance(after, list):
        for place, item in enumerate(before):
            # In a list of another length, an item is compared with the one that is most like it.
            others = [after[place]] if len(after) == len(before) else after or ["nothing"]
            yield from min((list(lost(item, other, f"{path}[]")) for other in others), key=len)
    elif before != after:
        yield path, before, after
