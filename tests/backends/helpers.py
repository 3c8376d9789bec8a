import dataclasses
import os


def is_interpreted(backend):
    """Whether `backend` runs in Triton's interpreter, which is too slow for large cases."""
    return type(backend).__name__ == "CudaBackend" and os.environ.get("TRITON_INTERPRET") == "1"


def remove_interpreter_overhead():
    """Skip work of Triton's interpreter that cannot change a result.

    It computes overflow checks that only its debug mode reads. It also patches the language again
    in each nested call, although only a launch undoes its own patches.
    """
    import triton.language as tl
    from triton.runtime import interpreter

    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    interpreter._patch_lang(tl.max.fn)  # For the standard library, which launches do not patch.
    interpreter.InterpretedFunction.__call__ = lambda self, *a, **k: self.rewrite()(*a, **k)
