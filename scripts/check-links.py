#!/usr/bin/env python3
"""Checks the repository's Markdown: relative links, their anchors, and mentions of the manual's pages in any file."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)")
MENTION = re.compile(
    r"(?:(?<![\w/])|(?<=\.\./)|(?<=/share/doc/gpuvitals/))docs/[\w/-]+\.md\b(?:#[\w-]+)?"
)


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """The ids that GitHub gives a page's headings. It numbers repeated ones."""
    slugs = Counter(
        re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in HEADING.findall(prose(page))
    )
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def references(file: Path) -> Iterator[tuple[Path, str]]:
    """Each path that the file refers to, with its anchor if it has one."""
    if file.suffix == ".md":
        for link in LINK.findall(prose(file)):
            if not re.match(r"[a-z]+:", link):
                path, _, anchor = link.partition("#")
                yield (file.parent / path if path else file), anchor
    for mention in MENTION.findall(file.read_text(errors="replace")):
        path, _, anchor = mention.partition("#")
        yield Path(path), anchor


def problems(file: Path) -> Iterator[str]:
    for target, anchor in references(file):
        if not target.exists():
            yield f"{file}: {target} does not exist"
        elif anchor and target.suffix == ".md" and anchor not in anchors(target):
            yield f"{file}: {target} has no heading #{anchor}"


def main() -> None:
    listing = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], text=True
    )
    files = [Path(name) for name in listing.split("\0") if Path(name).is_file()]
    sys.exit("\n".join(problem for file in files for problem in problems(file)) or None)


if __name__ == "__main__":
    main()
