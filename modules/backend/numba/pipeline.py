"""Compiler pipelines that optimize a kernel's whole call tree once.

By default, Numba links each function with all of its callees and optimizes the result, at every
level of the tree. Portable functions run only inside a kernel, so that work would be discarded.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from inferl.modules.backend.numba.allocator import link_allocator


class _DeferredLinkLibrary(JITCodeLibrary):
    """Optimizes one function in isolation, and includes its callees only when it is linked."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._callees: dict[Any, None] = {}  # an ordered set

    def add_linking_library(self, library: Any) -> None:
        self._callees[library] = None

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._linked_module = super()._get_module_for_linking().clone()
        for callee in self._callees:
            self._linked_module.link_in(callee._get_module_for_linking(), preserve=True)
        # Emit no machine code, because kernels would call it instead of their optimized copies.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()

    def _verify_declare_only_symbols(self) -> None:
        """Skip the check: the callees are unresolved here, and the kernel's library checks them."""

    def _get_module_for_linking(self) -> Any:
        self._ensure_finalized()
        return self._linked_module


class DeferredLinkCompiler(Compiler):
    """The pipeline of the functions that a kernel calls."""

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _DeferredLinkLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)


class _KernelLibrary(JITCodeLibrary):
    """Links the allocator last, after Numba has pruned redundant reference counting."""

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        link_allocator(self._final_module)
        pass_manager = binding.create_new_module_pass_manager()
        pass_manager.add_always_inliner_pass()
        pass_manager.run(self._final_module, self._codegen._pass_builder())


class KernelCompiler(Compiler):
    """The pipeline of a kernel's entry point."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
