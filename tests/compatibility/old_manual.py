"""The commands, flags and manifests on the previous release's pages."""

import re

# In a block, behind a prompt, a pipe or a path; or in running text, between backticks.
_IN_BLOCK = re.compile(r"(?:^|\$ |\| |<\(|/|kubectl )nodesmith ([a-z][^|>#)\n]*)", re.M)
_IN_TEXT = re.compile(r"`nodesmith\s([a-z][^`|]*)[`|]")
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def pages(release):
    return [release / "README.md", *sorted((release / "docs").glob("*.md"))]


def commands(release):
    """Each different command line, without the program's name and the shell's part."""
    found = []
    for page in pages(release):
        text = page.read_text()
        for language, block in _BLOCK.findall(text):
            found += _IN_BLOCK.findall(block) if language in ("sh", "console") else []
        found += _IN_TEXT.findall(_BLOCK.sub("", text))
    return list(dict.fromkeys(" ".join(command.split()) for command in found))


def flags(release):
    """By command, each flag that the reference lists."""
    reference = (release / "docs/reference.md").read_text().partition("\n## Commands")[2]
    sections = re.findall(r"^### `([a-z ]*[a-z])\b(.*?)(?=^### |\Z)", reference, re.M | re.S)
    return {
        name: re.findall(r"(?<![\w|])--?[\w-]+", " ".join(re.findall(r"^\| `(.*?)`", text, re.M)))
        for name, text in sections
    }


def manifests(release):
    """By page, the blocks that hold whole manifests, as one text."""
    found = {
        page.stem: [b for _, b in _BLOCK.findall(page.read_text()) if b.startswith("apiVersion")]
        for page in pages(release)
    }
    return {name: "---\n".join(blocks) for name, blocks in found.items() if blocks}
