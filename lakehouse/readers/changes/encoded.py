"""Writes binary decimals and counts of time as the text that any reader's values have.

This is SQL text, since as columns it would nest more deeply than Spark Connect allows.
"""

MAX_DIGITS = 65  # as in MySQL's widest decimal

_FIRST_MICROS, _LAST_MICROS = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1  # the years 1 to 9999
# A number is built from seven hex digits at a time, in two decimals, of which the low one holds 28 digits.
_CHUNK, _LOW_DIGITS = 7, 28


def let(value: str, name: str, use: str) -> str:
    """Computes `value` once, for `use`, which knows it as `name`."""
    return f"get(transform(array({value}), {name} -> {use}), 0)"


def time_text(micros: str) -> str:
    """Null beyond the years 1 to 9999."""
    written = "date_format(timestamp_micros(bigint(micros)), 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
    return let(micros, "micros", f"if(micros BETWEEN {_FIRST_MICROS} AND {_LAST_MICROS}, {written}, NULL)")


def time_of_day_text(micros: str) -> str:
    """MySQL's times may be negative, or longer than a day."""
    hours, rest = "abs(micros) DIV 3600000000", "date_format(timestamp_micros(abs(micros)), 'mm:ss.SSSSSS')"
    written = f"format_string('%s%02d:%s', if(micros < 0, '-', ''), {hours}, {rest})"
    return let(f"try_cast({micros} AS bigint)", "micros", f"if(micros > {-(2**63)}, {written}, NULL)")


def decimal_text(unscaled: str, scale: str) -> str:
    """`unscaled` is the bytes of a big-endian two's complement number. Null if it is too long."""
    padded = f"lpad(size, greatest(length(size), least({scale}, 1000) + 1), '0')"
    pointed = f"""CASE
        WHEN {scale} BETWEEN 1 AND 1000 THEN overlay(digits, '.', length(digits) - {scale} + 1, 0)
        WHEN {scale} BETWEEN -1000 AND 0 THEN digits || repeat('0', -({scale})) END"""
    signed = f"if(bytes >= '8', '-', '') || {let(_size('bytes'), 'size', let(padded, 'digits', pointed))}"
    return let(f"hex({unscaled})", "bytes", f"if(length(bytes) BETWEEN 2 AND 256, {signed}, NULL)")


def _size(hex_: str) -> str:
    """The digits of the number without its sign. For a negative one, that is its complement and one more."""
    positive = f"if({hex_} >= '8', translate({hex_}, '0123456789ABCDEF', 'FEDCBA9876543210'), {hex_})"
    padded = f"lpad({positive}, (length({hex_}) DIV {_CHUNK} + 1) * {_CHUNK}, '0')"
    chunks = f"transform(regexp_extract_all({padded}, '.{{{_CHUNK}}}', 0), chunk -> bigint(conv(chunk, 16, 10)))"

    def times(factor: int, plus: str) -> str:
        high = f"cast(try_add(try_multiply(sum.high, {factor}), low DIV {10**_LOW_DIGITS}) AS decimal(38, 0))"
        carried = f"struct({high} AS high, cast(low % {10**_LOW_DIGITS} AS decimal(28, 0)) AS low)"
        return let(f"sum.low * {factor} + {plus}", "low", carried)

    zero = "struct(cast(0 AS decimal(38, 0)) AS high, cast(0 AS decimal(28, 0)) AS low)"
    last = times(1, f"if({hex_} >= '8', 1, 0)")
    total = f"aggregate({chunks}, {zero}, (sum, chunk) -> {times(16**_CHUNK, 'chunk')}, sum -> {last})"
    written = f"if(sum.high = 0, string(sum.low), string(sum.high) || lpad(string(sum.low), {_LOW_DIGITS}, '0'))"
    return let(total, "sum", written)
