"""numba's compiler, less the work that kernels do not need. A user's own functions are compiled as ever."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typed_passes import NopythonRewrites
from numba.core.types import BaseFunction
from numba.core.untyped_passes import InlineClosureLikes

# They are slow even where there is no closure to inline, and no array expression to fuse.
_NEEDLESS_PASSES = InlineClosureLikes, NopythonRewrites
_call_type = BaseFunction.get_call_type


class _RoutineCode(JITCodeLibrary):  # type: ignore[misc]
    """It is optimised, and turned into machine code, only as part of each kernel that calls it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCode(JITCodeLibrary):  # type: ignore[misc]
    _optimize_functions = _RoutineCode._optimize_functions

    def _optimize_final_module(self) -> None:
        """Once, where numba's own makes three rounds to prune reference counts."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:  # a routine, of which this kernel has its own copy
                function.linkage = Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _get_module_for_linking(self) -> Any:
        """Nothing links to a kernel, so the cache keeps only the names in it. Parsing more took most of each load."""
        module = self._final_module
        names = (one.name for one in (*module.functions, *module.global_variables) if not one.is_declaration)
        return parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))


class KernelCompiler(Compiler):  # type: ignore[misc]
    _code: Any = _KernelCode

    def define_pipelines(self) -> list[Any]:
        self.state.library = self._code(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]


class RoutineCompiler(KernelCompiler):
    _code = _RoutineCode

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        # numba knows a function by its entry point, and takes any built-in for one.
        compiled = super().compile_extra(function)._replace(entry_point=object().__dir__)
        compiled.target_context.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        return compiled


@contextmanager
def hurrying() -> Iterator[None]:
    """Spares numba some work while it compiles a kernel. The lock keeps other threads from compiling meanwhile."""
    with global_compiler_lock, ExitStack() as undoing:
        from numba.np import linalg

        for owner, name, quicker in (
            (BaseFunction, "get_call_type", _remembered_call_type),
            (linalg, "ensure_blas", lambda: None),  # it imports scipy.linalg only to see that it is installed
        ):
            undoing.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, quicker)
        if gc.isenabled():
            undoing.callback(gc.enable)
            gc.disable()
        yield


def _remembered_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """Left alone, numba tries every meaning of `+` again for each sum, and in each round of inference."""
    if keywords:
        return _call_type(function, context, arguments, keywords)
    return _positional_call_type(function, context, *arguments)


@cache
def _positional_call_type(function: Any, context: Any, *arguments: Any) -> Any:
    return _call_type(function, context, arguments, {})
