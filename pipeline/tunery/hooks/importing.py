"""Acting when the application imports a module, without importing it for those that do not."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


class _Watcher:
    """A finder that finds nothing itself."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name = name
        self._action = action
        self._is_asking_others = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._is_asking_others:
            return None
        self._is_asking_others = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking_others = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._execute_and_act(execute, module)
        return spec

    def _execute_and_act(self, execute: Callable[[Any], None], module: Any) -> None:
        execute(module)
        if self not in sys.meta_path:  # the loader serves other modules too
            return
        sys.meta_path.remove(self)
        try:
            self._action()
        except Exception as error:  # the application must run all the same
            print(f"tunery: the hook for {self._name} failed in this process: {error!r}", file=sys.stderr)


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` once the top-level module has been imported."""
    sys.meta_path.insert(0, _Watcher(name, action))
