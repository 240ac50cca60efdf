"""The short way into native code, for a call that is like an earlier one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anabranch.api.compiled_call import CompiledCall
from anabranch.arrays.host import host_tensor
from anabranch.capture.guards import run_guards
from anabranch.tracing.cells import Exclusive, contents_of, store_all


def repeater(call: CompiledCall) -> Callable[..., Any] | None:
    """What runs `call`, or returns NotImplemented for arguments that it does not serve."""
    computation = call.computation
    if computation._is_distributed or len(call.in_place) < len(call.written):
        return None
    reads, writes = computation._program.reads, computation._program.writes
    weak, own = call.weak_results, len(call.weak_results)
    entry = computation._native().entry(
        [*call.weak_parameters, *[False] * len(reads)], [*weak, *[False] * len(writes)]
    )
    guards = [guard for guard in call.guards if not guard.is_implied()]
    outcome, exclusive = call.outcome, Exclusive(writes)

    def repeat(*args: Any) -> Any:
        found = run_guards(guards, args)
        if found is None:
            return NotImplemented
        with exclusive:
            results = entry(*found[1], *contents_of(reads))
            if results is NotImplemented:
                return results
            store_all(writes, [tensor._array for tensor in results[own:]])
        return outcome(
            [host_tensor(x._array, w) for x, w in zip(results, weak, strict=False)], found[0]
        )

    return repeat
