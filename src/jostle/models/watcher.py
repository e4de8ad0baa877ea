"""Watch the operations of a forward pass, without changing a value that the model computes."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


class Watcher(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        def run() -> Any:
            return func(*args, **(kwargs or {}))

        if not args or not isinstance(args[0], Tensor):
            return run()
        return self._around(getattr(func, "__name__", ""), args, run)

    def _around(self, name: str, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        raise NotImplementedError
