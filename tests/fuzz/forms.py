"""The elementwise expressions of random programs, for each kind of value."""

SMOOTH_FUNCTIONS = [
    "ab.sin({})", "ab.cos({})", "ab.tanh({})", "ab.atan({})", "ab.erf({})", "ab.asinh({})",
    "ab.exp({}) / 3", "ab.expm1({}) / 2", "ab.log({} + 3)", "ab.log1p({} / 2)", "ab.log2({} + 3)",
    "ab.log10({} + 3)", "ab.sqrt({} + 3) - 1", "ab.tan({} / 2)", "ab.sinh({} / 2)", "-{}",
    "ab.cosh({}) / 2", "ab.asin({} / 3)", "ab.acos({} / 3) / 2", "ab.atanh({} / 3)",
    "ab.acosh({} + 3) / 2", "ab.lgamma({} + 3) / 2", "ab.sigmoid({})", "({} + 3) ** 0.3 - 1",
    "ab.erfc({}) / 2", "ab.stop_gradient({})", "({} + 3) ** -1.5", "({} + 3) ** -2",
    "({} + 3) ** 0.5 - 1", "({}) ** 3",
]  # fmt: skip
SMOOTH_PAIRS = [
    "({} + {}) / 2", "({} - {}) / 2", "ab.tanh({} * {})", "{} / ({} + 3)", "ab.atan2({}, {} + 3)",
    "ab.hypot({}, {} + 3) / 4", "({} + 3) ** ({} / 3) - 1",
]  # fmt: skip
EXACT_FLOAT = [
    "{} + {}", "{} - {}", "{} / {}", "ab.maximum({}, {}) + 0", "ab.minimum({}, {}) + 0", "{} // {}",
    "{} % {}", "ab.floor({})", "ab.ceil({})", "ab.round({})", "ab.trunc({})", "ab.sqrt({})",
    "abs({})", "ab.sign({})", "-{}", "ab.copysign({}, ab.where(ab.isnan({1}), 1, {1}))",
    "ab.nextafter({}, {})",
]  # fmt: skip
EXACT_INTEGER = [
    "{} + {}", "{} - {}", "{} * {}", "{} & {}", "{} | {}", "{} ^ {}", "{} << {}", "{} >> {}",
    "{} // ({} | 1)", "{} % ({} | 1)", "{} // 4", "{} % 3", "{} ** ({} & 3)", "ab.maximum({}, {})",
    "ab.minimum({}, {})", "~{}", "-{}", "abs({})", "ab.sign({})",
]  # fmt: skip
EXACT_BOOL = ["{} & {}", "{} | {}", "{} ^ {}", "~{}"]
