"""Reads the Markdown pages."""

import re
from collections import Counter

from harness import ROOT
from markdown_it import MarkdownIt

PAGES = sorted(
    [*ROOT.glob("*.md")]
    + [page for folder in ("docs", "deploy", "helm") for page in (ROOT / folder).rglob("*.md")]
)


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page):
    """Yields the line, language and text of each code block."""
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            yield token.map[0] + 1, token.info.strip(), token.content


def links(page):
    for token in tokens(page):
        for child in token.children or []:
            if child.type in ("link_open", "image"):
                yield child.attrGet("href") or child.attrGet("src")


def anchors(page):
    """Returns the headings' anchors, as GitHub makes them."""
    seen, found = Counter(), set()
    all_tokens = tokens(page)
    for token, content in zip(all_tokens, all_tokens[1:]):
        if token.type == "heading_open":
            text = "".join(child.content for child in content.children).lower()
            slug = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found
