"""Compiles LLVM modules for this processor, and keeps the machine code on disk."""

import contextlib
import ctypes
import hashlib
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
from llvmlite import binding

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# LLVM's global context is not thread-safe.
_lock = threading.Lock()


class Target(NamedTuple):
    name: str
    features: str
    #: Floats in a vector register.
    lanes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return binding.get_process_triple().startswith("x86_64")


@cache
def host() -> Target:
    name, features = binding.get_host_cpu_name(), binding.get_host_cpu_features()
    if features.get("avx512f"):
        return Target(name, features.flatten(), lanes=16, registers=32)
    if features.get("avx"):
        return Target(name, features.flatten(), lanes=8, registers=16)
    return Target(name, features.flatten(), lanes=4, registers=16 if "sse2" in features else 32)


def cache_directory() -> Path:
    root = os.environ.get("SEQKIT_CACHE_DIR") or platformdirs.user_cache_dir("seqkit")
    return Path(root) / "kernels"


class Library:
    """A compiled module. Calls into it release the global interpreter lock."""

    def __init__(self, module: Any, target: Target) -> None:
        source = str(module)
        key = repr((source, target, binding.get_process_triple(), binding.llvm_version_info))
        path = cache_directory() / hashlib.sha256(key.encode()).hexdigest()
        with _lock:
            machine = _machine(target)
            code = _read(path) or _write(path, _compile(source, machine))
            engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            defined = [function.name for function in module.functions if function.blocks]
            self._addresses = {name: engine.get_function_address(name) for name in defined}
        # Never freed: a helper thread may still be in this code while the interpreter exits.
        engine.detach()

    def address(self, name: str) -> int:
        return self._addresses[name]

    def entry(self, name: str) -> Any:
        return _Entry(self.address(name))


def _machine(target: Target) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=target.name, features=target.features, opt=2, jit=True
    )


def _compile(source: str, machine: Any) -> bytes:
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The kernels are already vectorized and unrolled, so those passes would only cost time.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        # Damaged machine code would crash the process. So would a file still being written.
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def _write(path: Path, code: bytes) -> bytes:
    # Without a writable cache, each process compiles for itself.
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code
