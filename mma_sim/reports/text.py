"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def spreadsheet_text(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet shows and does not evaluate."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def shape_text(shape: tuple[int, ...] | list[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
