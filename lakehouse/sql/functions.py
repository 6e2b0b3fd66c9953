"""Spark's built-in functions, by how their results depend on rows. A function that is not here proves nothing."""

import re
from collections.abc import Sequence


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CLOCK = _names("curdate current_date current_time current_timestamp localtimestamp now")
CHANCE = _names("""
    input_file_block_length input_file_block_start input_file_name java_method monotonically_increasing_id rand randn
    random randstr reflect shuffle spark_partition_id try_reflect uniform uuid
""")
# These tell of the Spark that runs the query, and the next run may have another.
SESSION = _names("current_catalog current_database current_schema current_user session_user user version")

# Spark reads these texts off the clock where it needs a time. A time of day alone is taken as today's.
_DAY_WORD = re.compile(r"\s*(now|today|tomorrow|yesterday)\s*", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\s*(T\d{1,2}|T?\d{1,2}:\d.*)\s*")
# Given no format, these read a text as a cast does.
_CASTS_TO_TIME = _names("timestamp timestamp_ltz to_timestamp to_timestamp_ltz try_to_timestamp")

# The same rows give these aggregates the same value, in whatever order they come.
EXACT = _names("""
    any approx_count_distinct bit_and bit_or bit_xor bitmap_and_agg bitmap_construct_agg bitmap_or_agg bool_and
    bool_or count count_if every grouping grouping_id max median min percentile percentile_cont percentile_disc
    regr_count schema_of_variant_agg some
""")
# These are exact for whole numbers and decimals.
ADDING = _names("avg mean sum try_avg try_sum")
# These differ in their last digits with the order of the rows.
ROUNDED = _names("""
    corr covar_pop covar_samp kurtosis regr_avgx regr_avgy regr_intercept regr_r2 regr_slope regr_sxx regr_sxy
    regr_syy skewness std stddev stddev_pop stddev_samp var_pop var_samp variance
""")
# These may differ altogether with the order of the rows, if it has ties.
ORDERED = _names("""
    any_value approx_percentile approx_top_k approx_top_k_accumulate approx_top_k_combine array_agg collect_list
    collect_set count_min_sketch first first_value histogram_numeric hll_sketch_agg hll_union_agg kll_merge_agg_bigint
    kll_merge_agg_double kll_merge_agg_float kll_sketch_agg_bigint kll_sketch_agg_double kll_sketch_agg_float last
    last_value listagg max_by min_by mode percentile_approx string_agg theta_intersection_agg theta_sketch_agg
    theta_union_agg
""")
AGGREGATES = EXACT | ADDING | ROUNDED | ORDERED

# Of the functions that need an OVER, the first give tied rows one value, and the others do not.
RANKS = _names("cume_dist dense_rank percent_rank rank")
POSITIONS = _names("lag lead nth_value ntile row_number")

GENERATORS = _names("""
    explode explode_outer inline inline_outer json_tuple posexplode posexplode_outer stack variant_explode
    variant_explode_outer
""")
SCALARS = _names("""
    abs acos acosh add_months aes_decrypt aes_encrypt aggregate and approx_top_k_estimate array array_append
    array_compact array_contains array_distinct array_except array_insert array_intersect array_join array_max
    array_min array_position array_prepend array_remove array_repeat array_size array_sort array_union arrays_overlap
    arrays_zip ascii asin asinh assert_true atan atan2 atanh base64 between bigint bin binary bit_count bit_get
    bit_length bitmap_bit_position bitmap_bucket_number bitmap_count boolean bround btrim cardinality cast cbrt ceil
    ceiling char char_length character_length chr coalesce collate collation concat concat_ws contains conv
    convert_timezone cos cosh cot crc32 csc current_timezone date date_add date_diff date_format date_from_unix_date
    date_part date_sub date_trunc dateadd datediff datepart day dayname dayofmonth dayofweek dayofyear decimal decode
    degrees div double e element_at elt encode endswith equal_null exists exp expm1 extract factorial filter
    find_in_set flatten float floor forall format_number format_string from_avro from_csv from_json from_protobuf
    from_unixtime from_utc_timestamp from_xml get get_json_object getbit greatest hash hex hll_sketch_estimate
    hll_union hour hypot if ifnull ilike in initcap instr int is_valid_utf8 is_variant_null isnan isnotnull isnull
    json_array_length json_object_keys kll_sketch_get_n_bigint kll_sketch_get_n_double kll_sketch_get_n_float
    kll_sketch_get_quantile_bigint kll_sketch_get_quantile_double kll_sketch_get_quantile_float
    kll_sketch_get_rank_bigint kll_sketch_get_rank_double kll_sketch_get_rank_float kll_sketch_merge_bigint
    kll_sketch_merge_double kll_sketch_merge_float kll_sketch_to_string_bigint kll_sketch_to_string_double
    kll_sketch_to_string_float last_day lcase least left len length levenshtein like ln locate log log10 log1p log2
    lower lpad ltrim luhn_check make_date make_dt_interval make_interval make_time make_timestamp make_timestamp_ltz
    make_timestamp_ntz make_valid_utf8 make_ym_interval map map_concat map_contains_key map_entries map_filter
    map_from_arrays map_from_entries map_keys map_values map_zip_with mask md5 minute mod month monthname
    months_between named_struct nanvl negative next_day not nullif nullifzero nvl nvl2 octet_length or overlay
    parse_json parse_url pi pmod position positive pow power printf quarter quote radians raise_error reduce regexp
    regexp_count regexp_extract regexp_extract_all regexp_instr regexp_like regexp_replace regexp_substr repeat
    replace reverse right rint rlike round rpad rtrim schema_of_avro schema_of_csv schema_of_json schema_of_variant
    schema_of_xml sec second sentences sequence session_window sha sha1 sha2 shiftleft shiftright shiftrightunsigned
    sign signum sin sinh size slice smallint sort_array soundex space split split_part sqrt st_asbinary st_geogfromwkb
    st_geomfromwkb st_setsrid st_srid startswith str_to_map string struct substr substring substring_index tan tanh
    theta_difference theta_intersection theta_sketch_estimate theta_union time time_diff time_trunc timediff timestamp
    timestamp_ltz timestamp_micros timestamp_millis timestamp_ntz timestamp_seconds timestampadd timestampdiff tinyint
    to_avro to_binary to_char to_csv to_date to_json to_number to_protobuf to_time to_timestamp to_timestamp_ltz
    to_timestamp_ntz to_unix_timestamp to_utc_timestamp to_varchar to_variant_object to_xml transform transform_keys
    transform_values translate trim trunc try_add try_aes_decrypt try_divide try_element_at try_make_interval
    try_make_timestamp try_make_timestamp_ltz try_make_timestamp_ntz try_mod try_multiply try_parse_json try_parse_url
    try_subtract try_to_binary try_to_date try_to_number try_to_time try_to_timestamp try_url_decode try_validate_utf8
    try_variant_get typeof ucase unbase64 unhex unix_date unix_micros unix_millis unix_seconds unix_timestamp upper
    url_decode url_encode validate_utf8 variant_get weekday weekofyear when width_bucket window window_time xpath
    xpath_boolean xpath_double xpath_float xpath_int xpath_long xpath_number xpath_short xpath_string xxhash64 year
    zeroifnull zip_with
""")
KNOWN = CLOCK | SCALARS | GENERATORS | AGGREGATES | RANKS | POSITIONS

BY_CLOCK, BY_SESSION, BY_CHANCE = "the clock", "the Spark session", "chance, or on how rows are stored"


def may_mean_today(text: str | None) -> bool:
    """Whether Spark, if it needs a time in the place of this text, reads the clock."""
    return text is not None and bool(_DAY_WORD.fullmatch(text) or _TIME_OF_DAY.fullmatch(text))


def varies_with(name: str, texts: Sequence[str | None]) -> str | None:
    """What a call depends on beside its arguments. `texts` has those that are constant, and None for the others."""
    takes_a_time = "date" in name or "timestamp" in name
    if (
        name in CLOCK
        or (name == "unix_timestamp" and not texts)
        or (name in _CASTS_TO_TIME and len(texts) == 1 and may_mean_today(texts[0]))
        or (name in SCALARS and takes_a_time and any(_DAY_WORD.fullmatch(text or "") for text in texts))
    ):
        return BY_CLOCK
    if name in CHANCE or (name == "aes_encrypt" and _draws_a_vector(texts)):
        return BY_CHANCE
    return BY_SESSION if name in SESSION else None


def _draws_a_vector(texts: Sequence[str | None]) -> bool:
    """Spark declares aes_encrypt deterministic, but it draws an initialization vector unless it is given one."""
    is_given = len(texts) > 4 and texts[4] != ""
    return not is_given and (len(texts) < 3 or (texts[2] or "").upper() != "ECB")
