"""Compiling and caching, on Numba's private API. Review this module at each Numba upgrade."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import llvmlite
import numba
from llvmlite import binding
from numba import config, njit, types
from numba.core import (
    base,
    bytecode,
    caching,
    codegen,
    compiler,
    compiler_machinery,
    dispatcher,
    event,
    serialize,
    untyped_passes,
)
from numba.misc.appdirs import user_cache_dir

from .cache import KernelCache

if config.DISABLE_JIT:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, but markovia's kernels use vector instructions and run only "
        "when compiled: unset it"
    )

#: LLVM's flags, such as "+avx2" or "-avx", for the processor that Numba generates code for.
CPU_FEATURES = frozenset(
    (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
        ","
    )
)

# Kernels allocate nothing, so reference counting is off. So is fastmath: it breaks NaN and -inf.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_UNUSED_PASSES = {"inline_closure_likes", "inline_inlinables", "nopython_rewrites", "with_lifting"}


def list_cache_directories(package_directory: Path) -> list[Path]:
    """`NUMBA_CACHE_DIR` if it is set, and otherwise the package's directory and then the user's."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "markovia")]
    return [package_directory / "__pycache__", Path(user_cache_dir("markovia", appauthor=False))]


#: A specialization that another kernel calls: its kernel's name, argument types and linker symbol.
type _Dependency = tuple[str, tuple[types.Type, ...], str]

_kernels: dict[str, dispatcher.Dispatcher] = {}


class _DispatcherCache(caching.NullCache):  # type: ignore[misc]
    """Stores the specializations of the kernel `name` in `cache`."""

    def __init__(self, name: str, cache: KernelCache) -> None:
        self._name, self._cache = name, cache

    def _build_key(self, signature: object, context: base.BaseContext) -> str:
        versions = numba.__version__, llvmlite.__version__, sys.version
        arguments = getattr(signature, "args", signature)
        return repr((self._name, str(arguments), context.codegen().magic_tuple(), versions))

    def _mark_linkable(self, result: compiler.CompileResult) -> compiler.CompileResult:
        result.library.dependency = self._name, result.signature.args, result.fndesc.mangled_name
        return result

    def load_overload(self, signature: object, context: base.BaseContext) -> object:
        """Unlike Numba's, this does not import its array library, which takes 0.3 s."""
        if not (contents := self._cache.read_entry(self._build_key(signature, context))):
            return None
        dependencies, fields = pickle.loads(contents)
        for name, argument_types, symbol in dependencies:
            _kernels[name].compile(argument_types)
            if _kernels[name].overloads[argument_types].fndesc.mangled_name != symbol:
                return None
        return self._mark_linkable(compiler.CompileResult._rebuild(context, *fields))

    def save_overload(self, signature: object, result: compiler.CompileResult) -> None:
        entry = result.library.dependencies, self._mark_linkable(result)._reduce()
        key = self._build_key(signature, result.target_context)
        self._cache.write_entry(key, serialize.dumps(entry))


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Calls other kernels by their symbols. Numba would copy each, and compile it again."""

    def __init__(self, generator: codegen.Codegen, name: str) -> None:
        super().__init__(generator, name)
        self.dependencies: set[_Dependency] = set()
        self.enable_object_caching()

    def add_linking_library(self, library: codegen.CodeLibrary) -> None:
        if hasattr(library, "dependency"):
            self.dependencies.add(library.dependency)
        else:
            self.dependencies |= getattr(library, "dependencies", set())
            super().add_linking_library(library)

    def _verify_declare_only_symbols(self) -> None:
        pass

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """One pipeline where Numba runs three, and no vectorizer: kernels use vectors already."""
        builder = self._codegen._pass_builder(opt=2, loop_vectorize=False, slp_vectorize=False)
        builder.getModulePassManager().run(self._final_module, builder)


class _InlineLibrary(_KernelLibrary):
    """Holds LLVM IR for kernels to link. It is optimized there, and needs no machine code here."""

    def _optimize_final_module(self) -> None:
        passes = binding.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[compiler_machinery.PassManager]:
        """Numba's, without the passes for features that no kernel uses."""
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].name() not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        state, is_inline = self.state, self.state.flags.forceinline
        library_class = _InlineLibrary if is_inline else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = is_inline
        state.func_id = bytecode.FunctionIdentity.from_function(function)
        state.func_id.unique_id = 0  # Symbols must be the same in every process.
        untyped_passes.ExtractByteCode().run_pass(state)
        state.lifted = ()
        result = self._compile_bytecode()
        if is_inline:
            result = result._replace(entry_point=object())  # Callers find it by this key.
            state.targetctx.insert_user_function(
                result.entry_point, result.fndesc, [result.library]
            )
        return result


def create_kernel[F: Callable[..., object]](function: F, cache: KernelCache, nogil: bool) -> F:
    """Wrap `function` so that its first call loads it from `cache`, or compiles it."""
    name = f"{function.__module__}.{function.__qualname__}"
    kernel = njit(nogil=nogil, forceinline=False, pipeline_class=_KernelCompiler, **_OPTIONS)(
        function
    )
    kernel._cache = _DispatcherCache(name, cache)
    # Threads may create one closure twice, but a symbol must have one definition.
    return cast(F, _kernels.setdefault(name, _disable_literals(kernel)))


def _disable_literals(callee: Any) -> Any:
    """Numba would compile `callee` again for each literal argument, which LLVM folds anyway."""
    get_template = callee.get_call_template
    callee.get_call_template = lambda argument_types, keyword_types: get_template(
        tuple(map(types.unliteral, argument_types)), keyword_types
    )
    return callee


def create_inline_function[F: Callable[..., object]](function: F) -> F:
    """Wrap `function` for kernels to call. Python cannot call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _KernelCompiler}
    inline_function = njit(**options, **_OPTIONS)(function)
    inline_function._insert = lambda *_: None  # There is no entry point for Python to dispatch to.
    return cast(F, _disable_literals(inline_function))


@contextmanager
def listen_for_compilation(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` whenever a function that is not in the disk cache starts to compile."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            callback()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
