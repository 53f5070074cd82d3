"""What can be known of the compiling. It is apart from the compiler, so that asking loads none of it."""

from collections.abc import Callable

LISTENERS: list[Callable[[str], object]] = []  # each is told the module of a kernel that is not in the cache
KERNELS: list[tuple[str, Callable[[], bool]]] = []  # each imported one's module, and whether it is in the cache
