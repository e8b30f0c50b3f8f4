"""Unique names for the nodes and tensors of a Graph."""


class UniqueNames:
    """Hands out each name once. Repeats get `separator` and a number, counting from `first_number`."""

    def __init__(self, separator: str, first_number: int) -> None:
        self._separator, self._first_number = separator, first_number
        self._next_numbers: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._next_numbers:
            name = f"{wanted}{self._separator}{self._next_numbers[wanted]}"
            self._next_numbers[wanted] += 1
        self._next_numbers[name] = self._first_number
        return name
