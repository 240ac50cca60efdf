"""Compiles LLVM text to object code, and loads that into the process.

Each compilation has its own LLVM context and each library its own execution engine, because
LLVM gives memory back only when those are destroyed.
"""

from __future__ import annotations

import ctypes
import marshal
import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from anabranch.backends.llvm.emit.function import FULL_PIPELINE
from anabranch.backends.llvm.targets import cache as disk_cache
from anabranch.backends.llvm.targets.emitting import Emission
from anabranch.backends.llvm.targets.splitting import Definitions
from anabranch.backends.llvm.targets.target import Target, named_target
from anabranch.support import libraries

# The code is already vectorised and its invariants are hoisted. LLVM's whole pipeline takes half as
# long again and helps only scalar loops, chiefly by keeping what the last trip stored in registers.
_PASSES = (
    "always_inliner",
    "global_dead_code_eliminate",
    "sroa",
    "simplify_cfg",
    "instruction_combine",
    "simplify_cfg",
)

# In characters of text. Below this, a further thread saves less than it takes to set up.
_SMALLEST_PART = 40_000
_MOST_PARTS = 8

_WINDOWS = os.name == "nt"
_EXPORTED = re.compile(r"^define (?!internal )[^@\n]*@(\w+)\(", re.MULTILINE)
_HOT_FUNCTIONS = re.compile(rf"^define [^@\n]*@([\w.]+)\(.* {FULL_PIPELINE} {{$", re.MULTILINE)
_EXTERNAL = re.compile(r"^(?:declare [^@\n]*@(\w+)\(|@(\w+) = external )", re.MULTILINE)

# llvmlite holds this lock in every call. A child process must not inherit it held by a thread
# that the child lacks, nor LLVM half way through a change.
_llvm_lock = llvm.ffi.lib._lock._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_llvm_lock.acquire,
        after_in_parent=_llvm_lock.release,
        after_in_child=_llvm_lock.release,
    )

_providers: dict[str, Callable[[], int]] = {}
_light_providers: dict[str, Callable[[], int]] = {}


class Effort(Enum):
    """How much of a module is optimised. The results have the same bits in any case."""

    NONE = 0  # compiles about eight times as fast as FULL
    KERNELS = 1  # only the functions that are marked as kernels
    FULL = 2


def provide_symbol(name: str, find_address: Callable[[], int], *, light: bool = False) -> None:
    """Lets modules use the external symbol `name`, whose address is asked for on first use.

    A `light` one is a second version, sooner ready, for modules that are not fully optimised.
    """
    (_light_providers if light else _providers)[name] = find_address


def symbol_address(name: str, light: bool = False) -> int:
    with _llvm_lock:  # so that each provider is asked once
        return _find(name, light and name in _light_providers)


def c_api(name: str, returns: type, *params: type) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(returns, *params)((name, ctypes.pythonapi))


class Library:
    """Loaded code. Its addresses are valid for as long as this object lives."""

    def __init__(self, text: str, effort: Effort, target: Target, objects: Sequence[bytes]) -> None:
        self.effort = effort
        self._source = text, effort is Effort.FULL, target
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in map("".join, _EXTERNAL.findall(text)):
            builder.import_symbol(name, symbol_address(name, light=effort is not Effort.FULL))
        exports = _EXPORTED.findall(text)
        for name in exports:
            builder.export_symbol(name)
        # JITLink keeps code and data close, as the small code model needs.
        machine = _machine(target, True)
        self._engine = llvm.create_lljit_compiler(machine, use_jit_link=not _WINDOWS)
        tracker = builder.link(self._engine, "library")
        self._addresses: dict[str, int] = {name: tracker[name] for name in exports}
        # At exit the code stays, since other threads may still be running it.
        weakref.finalize(self, _unload, tracker, self._engine).atexit = False

    def address(self, name: str) -> int:
        """The address of an exported function."""
        return self._addresses[name]

    def optimised_text(self) -> str:
        with _prepared(*self._source) as module:
            return str(module)

    def assembly(self) -> str:
        return assembly(*self._source)


def compile_module(text: str, target: Target, effort: Effort = Effort.FULL) -> Library:
    """Compiles `text` and loads it, unless the disk cache has it, with this effort or in full."""
    for tried in dict.fromkeys([Effort.FULL, effort]):
        path = _cache_path(text, target, tried)
        if path and (stored := disk_cache.read(path)):
            return Library(text, tried, target, marshal.loads(stored))
    objects = _objects(_parts(text, target, effort), target)
    if path:
        disk_cache.write(path, marshal.dumps(objects))
    return Library(text, effort, target, objects)


def _cache_path(text: str, target: Target, effort: Effort) -> Path | None:
    machine = target.triple, target.cpu, target.features
    recipe = llvmlite.__version__, llvm.llvm_version_info, _PASSES, effort, machine
    return disk_cache.entry_path(repr(recipe), text)


def _parts(text: str, target: Target, effort: Effort) -> list[tuple[str, bool]]:
    """Modules that add up to `text`, and whether to optimise each."""
    smallest = _SMALLEST_PART * (1 if effort is Effort.FULL else 8)
    count = max(min(target.threads, len(text) // smallest, _MOST_PARTS), 1)
    # The linker for Windows has not been tried on several objects.
    may_split = not _WINDOWS and (count > 1 or effort is Effort.KERNELS)
    if not may_split or (whole := Definitions(text)).has_variables:
        return [(text, effort is not Effort.NONE)]
    if effort is Effort.KERNELS:
        groups = [(whole.functions(kernels=kernels), kernels) for kernels in (True, False)]
    else:
        groups = [(x, effort is Effort.FULL) for x in whole.balanced(whole.functions(), count)]
    return [(whole.part(names), optimise) for names, optimise in groups if names]


def _objects(parts: Sequence[tuple[str, bool]], target: Target) -> list[bytes]:
    if len(parts) == 1 or target.threads == 1:
        return [object_code(text, optimise, target) for text, optimise in parts]
    emissions = []
    with _llvm_lock, _selections_kept(target), ExitStack() as stack:
        for at, (text, optimise) in enumerate(parts):
            machine = stack.enter_context(_new_machine(target, optimise))
            module = stack.enter_context(_prepared(text, optimise, target))
            emissions.append(Emission(machine, module, on_thread=at < len(parts) - 1))
            stack.callback(emissions[-1].wait)
        return [emission.take() for emission in emissions]


def object_code(text: str, optimise: bool, target: Target) -> bytes:
    with _prepared(text, optimise, target) as module, _selections_kept(target):
        return _machine(target, optimise).emit_object(module)


def assembly(text: str, optimise: bool, target: Target) -> str:
    """The assembly of `text` for any machine, whether or not this one could run it."""
    with _prepared(text, optimise, target) as module, _selections_kept(target):
        return _machine(target, optimise).emit_assembly(module)


def whole_program_assembly(text: str, target: Target, library: bytes | None) -> str:
    """After LLVM's whole pipeline, with what it needs of the bitcode `library` linked in."""
    machine = _machine(target, True)
    with llvm.create_context() as context, _parsed(text, target, context) as module:
        if library is not None:
            linked = llvm.parse_bitcode(library, context)
            linked.triple, linked.data_layout = module.triple, module.data_layout
            for function in linked.functions:
                if not function.is_declaration:
                    function.linkage = "linkonce_odr"  # so only what is called is linked
            names = [function.name for function in module.functions if function.is_declaration]
            module.link_in(linked)
            for function in module.functions:
                if function.name in names and not function.is_declaration:
                    function.linkage = "internal"
        with (
            llvm.create_pipeline_tuning_options(2) as options,
            llvm.create_pass_builder(machine, options) as builder,
        ):
            _run_once(builder.getModulePassManager(), module, builder)
        return machine.emit_assembly(module)


@contextmanager
def _parsed(text: str, target: Target, context: Any) -> Iterator[Any]:
    header = f'target triple = "{target.triple}"\ntarget datalayout = "{_layout(target)}"\n'
    with llvm.parse_assembly(header + text, context) as module:
        module.verify()
        yield module


@contextmanager
def _prepared(text: str, optimise: bool, target: Target) -> Iterator[Any]:
    """The module, parsed, verified and ready for the code generator."""
    machine = _machine(target, optimise)
    with llvm.create_context() as context, _parsed(text, target, context) as module:
        if optimise:
            _run_passes(module, machine, _HOT_FUNCTIONS.findall(text))
        yield module


@contextmanager
def _selections_kept(target: Target) -> Iterator[None]:
    """LLVM would turn selections in a loop into branches, which data makes unpredictable.

    The option is the whole process's, so it is put back for other users of llvmlite.
    """
    if not target.is_x86:
        yield
        return
    with _llvm_lock:
        llvm.set_option("anabranch", "-x86-cmov-converter=false")
        try:
            yield
        finally:
            llvm.set_option("anabranch", "-x86-cmov-converter=true")


def _run_passes(module: Any, machine: Any, hot: list[str]) -> None:
    with llvm.create_pipeline_tuning_options(2) as options:
        options.loop_unrolling = False
        with llvm.create_pass_builder(machine, options) as builder:
            manager = llvm.create_new_module_pass_manager()
            for name in _PASSES:
                getattr(manager, f"add_{name}_pass")()
            _run_once(manager, module, builder)
        for function in module.functions if hot else ():
            if function.name in hot:
                with llvm.create_pass_builder(machine, options) as builder:
                    _run_once(builder.getFunctionPassManager(), function, builder)


def _run_once(manager: Any, subject: Any, builder: Any) -> None:
    try:
        manager.run(subject, builder)
    finally:
        # The manager inherits a `_dispose` that does nothing before the one that frees it.
        llvm.NewPassManager._dispose(manager)
        manager.detach()


def _new_machine(target: Target, optimise: bool) -> Any:
    _initialise(foreign=target.architecture != named_target("").architecture)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu,
        target.features,
        opt=2 if optimise else 0,
        reloc="pic",
        codemodel="jitdefault" if _WINDOWS else "small",
        jit=True,
    )


_machine = cache(_new_machine)


@cache
def _layout(target: Target) -> str:
    return str(_machine(target, True).target_data)


@cache
def _initialise(foreign: bool) -> None:
    if foreign:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    else:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()


@cache
def _find(name: str, light: bool) -> int:
    if name in _providers:
        return (_light_providers if light else _providers)[name]()
    if name.startswith(libraries.LINK_PREFIX):
        return libraries.linked_address(name)
    for library in (ctypes.pythonapi, *map(ctypes.CDLL, named_target("").platform.libraries)):
        with suppress(AttributeError):
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    raise LookupError(f"the symbol {name} is not in this process")


def _unload(tracker: Any, engine: Any) -> None:
    tracker.close()
    engine.close()
