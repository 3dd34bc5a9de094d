"""Find and remove the regions between nbgrader's markers."""

from __future__ import annotations

import re

# A marker is a Python comment or, in Markdown, an HTML comment.
MARKER = re.compile(
    r"[ \t]*(?:#+|<!--[ \t#]*)[ \t]*(BEGIN|END)[ \t]+(SOLUTION|HIDDEN[ \t]+TESTS?)[ \t#]*(-->\s*)?",
    re.I,
)
# A malformed marker is an error, because ignoring it would put the solution in the handout.
MALFORMED_MARKER = re.compile(
    r"(#|<!--)\W*((begin|start|end)\W*_?(sol(?!v)|hid)"
    r"|(solution|hidden tests?)\W*(begin|start|end)\b)",
    re.I,
)


def find_regions(text: str, filename: str) -> list[tuple[str, int, int]]:
    """Return each marked region's kind and its first and last line numbers, counted from 1."""
    regions: list[tuple[str, int, int]] = []
    open_kind, start = "", 0
    for line_number, line in enumerate(text.split("\n"), 1):
        location = f"{filename}, line {line_number}"
        if not (marker := MARKER.fullmatch(line)):
            if MALFORMED_MARKER.search(line):
                raise ValueError(
                    f"{location}: a marker must be alone on its line, written as "
                    "### BEGIN SOLUTION, ### END SOLUTION or the same with HIDDEN TESTS"
                )
            continue
        region_type = "SOLUTION" if marker[2].upper() == "SOLUTION" else "HIDDEN TESTS"
        is_end = marker[1].upper() == "END"
        if is_end and region_type == open_kind:
            regions.append((region_type, start, line_number))
            open_kind = ""
        elif open_kind:
            break
        elif is_end:
            raise ValueError(f"{location}: END {region_type} has no BEGIN {region_type} before it")
        else:
            open_kind, start = region_type, line_number
    if open_kind:
        raise ValueError(f"{filename}, line {start}: BEGIN {open_kind} lacks its END {open_kind}")
    return regions


def strip_regions(text: str, filename: str) -> str:
    """Remove the marked regions. Except in Markdown, a stub replaces each solution."""
    lines = text.split("\n")
    for region_type, first_line, last_line in reversed(find_regions(text, filename)):
        code = [line for line in lines[first_line:last_line] if line.strip()[:1] not in ("", "#")]
        indent = re.split(r"\S", (code or [lines[first_line - 1]])[0])[0]
        stub = [f"{indent}# YOUR CODE HERE", f"{indent}raise NotImplementedError"]
        needs_stub = region_type == "SOLUTION" and not filename.endswith(".md")
        lines[first_line - 1 : last_line] = stub if needs_stub else []
    return "\n".join(lines).rstrip() + "\n"
