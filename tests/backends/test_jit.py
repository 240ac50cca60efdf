import ctypes
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from anabranch.backends.llvm.constants import held
from anabranch.backends.llvm.emit.emitter import F32, I64, PTR, Module
from anabranch.backends.llvm.emit.function import KERNEL
from anabranch.backends.llvm.targets import cache, jit
from anabranch.backends.llvm.targets.target import host, named_target
from helpers.llvm import entry_point


def scaling_text(factor, target=None):
    module = Module(target or host())
    f = module.function(None, [PTR], name="main")
    f.store(f.params[0], f.load(f.params[0], F32.vector(16)) * factor)
    f.finish()
    return module.text()


def scaled(factor):
    data = np.ones(16, np.float32)
    entry_point(jit.compile_module(scaling_text(factor), host()), "main")(data)
    return data[-1]


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_cached_module_is_not_compiled_again(cache_folder, monkeypatch):
    assert scaled(2) == 2
    monkeypatch.setattr(jit, "_prepared", None)
    assert scaled(2) == 2


def test_damaged_and_swapped_entries_cost_only_a_recompile(cache_folder):
    assert (scaled(2), scaled(3)) == (2, 3)
    first, second = cache_folder.rglob("*.code")
    good = first.read_bytes()
    for damaged in (b"", good[:-1], good[:100] + b"\xff\xff" + good[102:], second.read_bytes()):
        first.write_bytes(damaged)
        assert (scaled(2), scaled(3)) == (2, 3)
        assert first.read_bytes() == good


def test_a_cache_that_cannot_be_written_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert scaled(2) == 2


def test_the_cache_is_bounded(cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 200_000)
    for number in range(600):
        cache.write(cache.entry_path(str(number)), bytes(1000))
    assert 100_000 < sum(path.stat().st_size for path in cache_folder.rglob("*.code")) <= 200_000


def test_external_symbols_are_found_or_refused():
    word = ctypes.c_int64(41)
    jit.provide_symbol("test_word", lambda: ctypes.addressof(word))
    module = Module(host())
    f = module.function(None, [PTR], name="main")
    f.store(f.params[0], f.load(f.address(module.external_data("test_word")), I64))
    f.store(f.params[0], f.cast(f.address(module.external_data("_Py_NoneStruct")), I64), 1)
    f.finish()
    out = np.zeros(2, np.int64)
    library = jit.compile_module(module.text(), host())
    entry_point(library, "main")(out)
    assert out.tolist() == [41, id(None)]
    with pytest.raises(KeyError):
        library.address("absent")
    module.external("no_such_function", None, [])
    with pytest.raises(LookupError, match="no_such_function"):
        jit.compile_module(module.text(), host())


def kernels_and_their_caller(count):
    module = Module(replace(host(), threads=2))
    table = module.constant_bytes(np.arange(count, dtype=np.float32).tobytes())
    double = module.helper("double", F32, [F32], lambda f, x: x + x, attributes=["alwaysinline"])
    main = module.function(None, [PTR], name="main")
    for at in range(count):
        f = module.function(None, [PTR], attributes=[KERNEL] * (at % 2))
        f.store(f.params[0], f.call(double, f.load(f.address(table), F32, at)), at)
        main.call(f.finish(), main.params[0])
    main.finish()
    return module


@pytest.mark.skipif(os.name == "nt", reason="a module stays whole there")
@pytest.mark.parametrize("effort", jit.Effort)
def test_a_module_in_parts_works_as_a_whole(effort, cache_folder, monkeypatch):
    monkeypatch.setattr(jit, "_SMALLEST_PART", 10)
    module = kernels_and_their_caller(9)
    assert len(jit._parts(module.text(), module.target, effort)) == 2
    for _ in "compiled", "cached":
        data, library = (
            np.zeros(9, np.float32),
            jit.compile_module(module.text(), module.target, effort),
        )
        entry_point(library, "main")(data)
        assert data.tolist() == list(range(0, 18, 2)) and library.effort is effort
        monkeypatch.setattr(jit, "_prepared", None)


def test_cached_optimised_code_serves_where_less_would_do(cache_folder):
    assert scaled(2) == 2
    assert jit.compile_module(scaling_text(2), host(), jit.Effort.NONE).effort is jit.Effort.FULL


def test_dropping_a_library_frees_its_engine():
    library = jit.compile_module(scaling_text(2), host())
    engine = library._engine
    assert "fmul" in library.optimised_text() and "main:" in library.assembly()
    del library
    gc.collect()
    assert engine.closed


@pytest.mark.parametrize(
    ("name", "register"),
    [("x86-64", "xmm"), ("avx2", "ymm"), ("avx512", "zmm"), ("aarch64", ".4s")],
)
def test_code_is_generated_for_other_machines(name, register):
    target = named_target(name)
    assert register in jit.assembly(scaling_text(3, target), True, target)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_compile_at_once_and_children_forked_meanwhile_compile_too():
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(scaled, range(24))
        for _ in range(3):
            if (child := os.fork()) == 0:
                os._exit(int(scaled(7)))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert list(results) == list(range(24))


@pytest.mark.parametrize("is_hot", [False, True])
def test_only_a_hot_function_has_its_loads_merged(is_hot):
    module = Module(host())
    f = module.function(None, [PTR, PTR, I64], name="main", noalias=[0, 1])
    f.is_hot, (source, data, count) = is_hot, f.params
    f.store(data, f.load(source, I64))
    with f.loop(1, count) as i:
        f.store(data, f.load(source, I64) + i, i)
    f.finish()
    library, numbers = jit.compile_module(module.text(), host()), np.zeros(4, np.int64)
    entry_point(library, "main")(np.array([5]), numbers, 4)
    assert numbers.tolist() == [5, 6, 7, 8]
    assert library.optimised_text().count("= load") == (1 if is_hot else 2)


def test_equal_constants_are_held_once_and_others_apart():
    x = np.zeros((100, 100), np.float32)
    first = held(x)
    assert held(x.T) is first and held(first) is first and first.ctypes.data % 64 == 0
    x[0, 1] = -0.0
    assert np.signbit(held(x)[0, 1]) and not np.signbit(first[0, 1])
