"""Configs and directory trees for the agent's tests."""

import stat

from nodesmith.api.revision import NodeConfig


def config(**fields):
    return NodeConfig.model_validate(fields, by_name=False)


def file(path, content="ours\n", **fields):
    return {"path": path, "content": content, **fields}


def lay_out(directory, files):
    for path, content in files.items():
        target = directory / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content)


def picture(directory):
    """Every name under a root, with its mode and content, apart from the agent's own state."""
    seen = {}
    for path in directory.rglob("*"):
        name = "/" + str(path.relative_to(directory))
        if name in ("/var", "/var/lib") or name.startswith("/var/lib/nodesmith"):
            continue
        if path.is_symlink():
            seen[name] = str(path.readlink())
        else:
            mode = stat.S_IMODE(path.stat().st_mode)
            seen[name] = mode, path.read_bytes() if path.is_file() else None
    return seen
