"""MkDocs hooks that make the site read the Markdown as GitHub does."""

import re


def on_page_content(html: str, **_: object) -> str:
    """Unescapes bars in table cells. GitHub needs the backslash inside code, and Python-Markdown would show it."""
    return re.sub(r"(?s)<td.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)
