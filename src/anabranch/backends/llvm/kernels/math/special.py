"""Calls of SciPy's special functions, one lane at a time."""

from anabranch.backends.llvm.emit.emitter import F64, I32, Function, Val
from anabranch.primitives.special import MODULE, SpecialFunction
from anabranch.support.libraries import link_name


def _call(f: Function, target: SpecialFunction, args: list[Val]) -> Val:
    name = link_name(MODULE, target.symbol)
    if target.result_count == 1:
        args = [*args, f.const(I32, 0)]  # Cython's flag for skipping Python's dispatch
        return f.call(f.module.external(name, F64, [x.type for x in args]), *args)
    results = [f.alloca(F64) for _ in range(target.result_count)]
    f.call(f.module.external(name, None, [x.type for x in (*args, *results)]), *args, *results)
    return f.load(results[target.result], F64)


def special(*operands: Val, target: SpecialFunction) -> Val:
    type_ = F64.vector(operands[0].type.lanes)

    def each_lane(f: Function, *vectors: Val) -> Val:
        slots, result = [f.alloca(vector.type) for vector in vectors], f.alloca(type_)
        for slot, vector in zip(slots, vectors, strict=True):
            f.store(slot, vector)
        with f.loop(0, type_.lanes) as lane:
            pairs = zip(slots, vectors, strict=True)
            args = [f.load(slot, vector.type.element, lane) for slot, vector in pairs]
            f.store(result, _call(f, target, args), lane)
        return f.load(result, type_)

    f = next((x for x in operands if x.known is None), operands[0]).function
    helper = f.module.helper((target, type_), type_, [x.type for x in operands], each_lane)
    return f.call(helper, *operands)
