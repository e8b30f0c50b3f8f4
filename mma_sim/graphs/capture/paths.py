"""The path of a submodule. One object that several blocks hold has a path under each of them."""

from types import FrameType

from torch import nn


class SubmodulePaths:
    def __init__(self, module: nn.Module) -> None:
        self._first: dict[int, str] = {}
        self._shared: dict[int, set[str]] = {}
        self._modules = dict(module.named_modules(remove_duplicate=False))
        for path, submodule in self._modules.items():
            if self._first.setdefault(id(submodule), path) != path:
                self._shared.setdefault(id(submodule), {self._first[id(submodule)]}).add(path)

    def __contains__(self, submodule: nn.Module) -> bool:
        return id(submodule) in self._first

    def under(self, caller_path: str, submodule: nn.Module) -> str:
        """The path of `submodule` that is nearest below its caller's, or else its first."""
        if id(submodule) not in self._shared:
            return self._first[id(submodule)]
        caller = self._modules[caller_path]
        own = (f"{caller_path}.{key}".lstrip(".") for key, child in caller._modules.items() if child is submodule)
        if path := next(own, None):
            return path
        prefix = f"{caller_path}.".lstrip(".")
        below = [path for path in self._shared[id(submodule)] if path.startswith(prefix)]
        return min(below, key=lambda path: (path.count("."), path), default=self._first[id(submodule)])

    def running_in(self, frame: FrameType | None) -> tuple[str, nn.Module | None]:
        """The submodule whose method runs in `frame`, or else in its nearest caller.

        Unlike hooks, this changes nothing in the module, and sees direct calls such as `self.block.forward(x)`.
        """
        owners: list[nn.Module] = []
        while frame and (not owners or id(owners[-1]) in self._shared):
            if frame.f_code.co_varnames[:1] == ("self",) and id(frame.f_locals.get("self")) in self._first:
                owner = frame.f_locals["self"]
                owners += [] if owners and owner is owners[-1] else [owner]
            frame = frame.f_back
        path = ""
        for owner in reversed(owners):
            path = self.under(path, owner)
        return path, owners[0] if owners else None
