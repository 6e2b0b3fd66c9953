"""Makes a column's copy small, in ways that still let any row be read without the others."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A dictionary is tried if the column's first rows have few values.
_SAMPLE, _FEW_VALUES = 65_536, 8192


def packed(values: pa.Array) -> pa.Array:
    type_ = values.type
    if pa.types.is_nested(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_):
        return values
    forms = [_narrowest(values) if pa.types.is_integer(type_) else values]
    if pa.types.is_large_string(type_) and values.nbytes < 2**31:
        forms.append(values.cast(pa.string()))
    if len(pc.unique(values.slice(0, _SAMPLE))) <= _FEW_VALUES:
        encoded = values.dictionary_encode()
        forms.append(pa.DictionaryArray.from_arrays(_narrowest(encoded.indices), encoded.dictionary))
    return min(forms, key=lambda form: form.nbytes)


def unpacked(values: pa.Array, type_: pa.DataType) -> pa.Array:
    return (values.dictionary_decode() if pa.types.is_dictionary(values.type) else values).cast(type_)


def _narrowest(numbers: pa.Array) -> pa.Array:
    low, high = (bound or 0 for bound in pc.min_max(numbers).as_py().values())
    fitting = (t for t in (np.int8, np.int16, np.int32, np.int64) if np.iinfo(t).min <= low <= high <= np.iinfo(t).max)
    return numbers.cast(pa.from_numpy_dtype(next(fitting)))
