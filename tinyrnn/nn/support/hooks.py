"""Forward hooks: functions that run before or after each call of a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from tinyrnn.nn.support.module_tree import ModuleTree


class Hook(NamedTuple):
    function: Callable[..., Any]
    is_pre_hook: bool
    with_kwargs: bool


class HookHandle:
    """`remove()`, or the end of a `with` block, unregisters the hook."""

    has_instances: ClassVar[bool] = False  # until then, no fast path needs to search for hooks
    module: ModuleHooks
    hook: Hook

    def __new__(cls) -> HookHandle:  # unpickling calls this too
        cls.has_instances = True
        return super().__new__(cls)

    def remove(self) -> None:
        handles = self.module.hook_handles
        self.module.hook_handles = tuple(handle for handle in handles if handle is not self)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class ModuleHooks(ModuleTree):
    hook_handles: tuple[HookHandle, ...] = ()

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args)` before `forward`. A result other than None replaces `args`."""
        return self._add_hook(Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return self._add_hook(Hook(hook, False, with_kwargs), prepend)

    def _add_hook(self, hook: Hook, prepend: bool) -> HookHandle:
        handle, existing_handles = HookHandle(), self.hook_handles
        handle.module, handle.hook = self, hook
        self.hook_handles = (handle, *existing_handles) if prepend else (*existing_handles, handle)
        return handle

    def call_with_hooks(
        self, forward: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        hooks = [handle.hook for handle in self.hook_handles]
        for function, _, with_kwargs in (hook for hook in hooks if hook.is_pre_hook):
            if with_kwargs:
                args, options = function(self, args, options) or (args, options)
            elif (result := function(self, args)) is not None:
                args = result if isinstance(result, tuple) else (result,)
        output = forward(*args, **options)
        for function, _, with_kwargs in (hook for hook in hooks if not hook.is_pre_hook):
            result = function(self, args, *([options] if with_kwargs else []), output)
            output = output if result is None else result
        return output


def has_hooks(module: ModuleHooks) -> bool:
    """Whether the module or one of its descendants has a hook."""
    return HookHandle.has_instances and any(m.hook_handles for _, m in module.iterate_modules(""))
