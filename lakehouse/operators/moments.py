"""The moments behind `stddev`, `variance`, `covar_samp` and `corr`, as SQL text.

They are a struct of the number of pairs `n`, the means `x` and `y`, and the sums of products of deviations `xx`, `yy`
and `xy`. Two combine by Chan's formula, which also subtracts one whose `n` and sums are negative. `gross_x` and
`gross_y` add up all that was ever in `xx` and `yy`, and so bound their rounding errors.
"""

_FIELDS = ("n", "x", "y", "xx", "yy", "xy", "gross_x", "gross_y")
# If subtracting leaves less than this share of the gross sum, too few digits are right.
_LEAST_SHARE = 1e-5

TYPE = f"struct<{','.join(f'{field}:double' for field in _FIELDS)}>"


def of_pairs(pair: str, sign: int = 1) -> str:
    """The aggregate that gives the moments of the structs `pair`, or null if there are none."""
    count, x, y = f"count({pair})", f"{pair}.x", f"{pair}.y"
    xx, yy, xy = f"var_pop({x}) * {count}", f"var_pop({y}) * {count}", f"covar_pop({x}, {y}) * {count}"
    signed = (f"{sign}D * {value}" for value in (xx, yy, xy))
    return f"if({count} > 0, {_struct(f'{sign}D * {count}', f'avg({x})', f'avg({y})', *signed, xx, yy)}, NULL)"


def combined(states: str) -> str:
    """The moments of an array of them, which may have nulls. Those to subtract come last."""
    count = "(_a.n + _b.n)"
    weight, dx, dy = f"(_a.n * _b.n / {count})", "(_b.x - _a.x)", "(_b.y - _a.y)"
    both = _struct(
        count,
        f"_a.x + {dx} * _b.n / {count}",
        f"_a.y + {dy} * _b.n / {count}",
        f"greatest(_a.xx + _b.xx + {dx} * {dx} * {weight}, 0D)",
        f"greatest(_a.yy + _b.yy + {dy} * {dy} * {weight}, 0D)",
        f"_a.xy + _b.xy + {dx} * {dy} * {weight}",
        f"_a.gross_x + _b.gross_x + abs({dx} * {dx} * {weight})",
        f"_a.gross_y + _b.gross_y + abs({dy} * {dy} * {weight})",
    )
    step = f"CASE WHEN _b IS NULL THEN _a WHEN _a IS NULL THEN _b WHEN {count} > 0 THEN {both} END"
    return f"aggregate({states}, CAST(NULL AS {TYPE}), (_a, _b) -> {step})"


def is_imprecise(state: str) -> str:
    """Also true if they are not numbers, as after an infinite value."""
    tests = (f"{state}.{v}{v} < {_LEAST_SHARE}D * {state}.gross_{v} OR isnan({state}.gross_{v} * 0)" for v in "xy")
    return f"({' OR '.join(tests)})"


def _struct(*values: str) -> str:
    return f"struct({', '.join(f'{value} AS {field}' for field, value in zip(_FIELDS, values, strict=True))})"
