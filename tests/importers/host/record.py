"""Records TensorFlow's answers for small graphs on strings and tables.

PYTHONPATH=src:tests python tests/importers/host/record.py
"""

import gzip
import struct
import zlib
from io import BytesIO

import numpy as np
import tensorflow as tf
from PIL import Image

from importers.host.answers import Case, save

CASES = []
raw, S, io = tf.raw_ops, tf.strings, tf.io


def case(function, *inputs, fails=False, **attrs):
    """The inputs are fed, with unknown sizes."""
    name = f"{function.__name__.strip('<>')}_{len(CASES)}"
    with tf.Graph().as_default() as graph, tf.name_scope(name), tf.compat.v1.Session() as session:
        arrays = [x if isinstance(x, np.ndarray) else np.array(x, object) for x in inputs]
        arrays = [texts(x) if x.dtype == object else x for x in arrays]
        given = [tf.compat.v1.placeholder(x.dtype, [None] * x.ndim) for x in arrays]
        results = tf.nest.flatten(function(*given, **attrs), expand_composites=True)
        fetches = {x.name: x for x in results}
        feeds = {x.name: array for x, array in zip(given, arrays, strict=True)}
        try:
            found = session.run(fetches, feeds)
            answers = {k: np.array(found[k], x.dtype.as_numpy_dtype) for k, x in fetches.items()}
        except tf.errors.OpError:
            if not fails:
                raise
            answers = dict.fromkeys(fetches)
    CASES.append(Case(name, graph.as_graph_def().SerializeToString(), feeds, answers))
    assert CASES[-1].fails == fails, f"TensorFlow does not fail for {name}: {answers}"


def failing(function, *inputs, **attrs):
    case(function, *inputs, fails=True, **attrs)


def texts(x):
    items = [item.encode() if isinstance(item, str) else item for item in x.ravel()]
    return np.fromiter(items, object).reshape(x.shape)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


lines = [
    "  Hello,  wide World ",
    "",
    "one",
    "a,b,,c d,",
    "Stra\xdfe \u03a3\u039f\u03a3 \U0001f600",
    "\t\0",
]
grid = [["a", "", "bc"], ["d\0", "a", "\xe9f"]]
broken = [
    b"a\xffb\xe2\x82",
    b"\x01\xf0\x9f\x98\x80\xed\xa0\x80",
    b"",
    b"\xe2\x82\xac" * 90 + b"\xc3",
]

# CSV
columns = [[0], [1.5], ["none"], tf.zeros([0], tf.int64).numpy()]
case(
    io.decode_csv,
    [['1,2.5,"a,""b""",4', ",,,-7"], [" 3 ,NA,x y,0", '"4","1e3","",1']],
    record_defaults=columns,
    na_value="NA",
)
case(
    io.decode_csv,
    ['a;"b;', "c;d;e"],
    record_defaults=["", "-"],
    field_delim=";",
    use_quote_delim=False,
    select_cols=[1, 2],
)
for record in "1,2,a", "1,2,a,", "x,2,a,4", '1,2,a"b,4', '1,2,"a"b,4', "":
    failing(io.decode_csv, [record], record_defaults=columns)

# Ops that only move and compare
case(lambda x: [tf.transpose(x), x[::-1, 1:], tf.tile(x, [1, 2]), tf.zeros_like(x)], grid)
case(lambda x: [tf.pad(x, [[1, 0], [0, 1]]), tf.where(tf.equal(x, "a"), "A", x)], grid)
case(lambda x, y: [tf.equal(x, y), tf.concat([x, y[None]], 0), tf.shape(x)], grid, grid[1])
case(lambda x: tf.unique_with_counts(tf.reshape(x, [-1])), grid)
case(lambda x, at: tf.gather(x, at), lines, i32([[4, 0], [1, 1]]))
failing(lambda x, at: tf.gather(x, at), lines, i32(6))
case(lambda x: tf.sparse.to_dense(S.split(x).to_sparse(), "?"), lines)
case(lambda x: S.split(x).to_tensor(), lines)

# Text
for encoding in "", "utf-8":
    case(S.lower, lines, encoding=encoding)
    case(S.upper, lines, encoding=encoding)
case(S.strip, lines)
for unit in "BYTE", "UTF8_CHAR":
    case(S.length, lines, unit=unit)
    case(S.substr, lines[4], i32([0, 4, -3, 11, 2]), i32([5, 0, 2, 9, -1]), unit=unit)
    case(S.substr, grid, i32(0), i32(1), unit=unit)
    failing(S.substr, lines, i32(1), i32(1), unit=unit)
case(lambda x, y: x + y, grid, grid[0])
case(lambda x, y: S.join([x, y, x], "--"), grid, "y")
failing(lambda x, y: S.join([x, y]), grid, grid[:1])
for axis in None, 0, [0, 1], [1, 0], []:
    case(S.reduce_join, grid, axis=axis, separator="/", keepdims=axis == 0)
case(S.unsorted_segment_join, [*grid, grid[0]], i32([2, 2, 2]), i32(3), separator="+")
for sep, most in ("", -1), ("", 1), ("", 0), (",", -1), (",,", 1), (",", 0):
    case(lambda x, y, **k: raw.StringSplitV2(input=x, sep=y, **k), lines, sep, maxsplit=most)
for sep, skips in ("", True), (", ", True), (", ", False):
    case(lambda x, y, **k: raw.StringSplit(input=x, delimiter=y, **k), lines, sep, skip_empty=skips)
case(S.split, np.array([], object))
case(lambda x: S.ngrams(S.split(x), [1, 2]), lines)
case(lambda x: S.ngrams(S.split(x), 3, "|", ("<", ">")), lines)
case(lambda x: S.ngrams(S.split(x), 5, "", "_", 1, preserve_short_sequences=True), lines)

# Patterns
for pattern, rewrite in (
    (r"[[:punct:]]", ""),
    (r"(\w)(o)?", r"\2\\\1"),
    ("e*", "-"),
    ("^|$", r"\0!"),
):
    case(S.regex_replace, lines, pattern, rewrite)
case(S.regex_replace, lines, pattern=r"\pL+", rewrite=r"<\0>", replace_global=False)
case(S.regex_replace, lines, pattern="o", rewrite=r"\3")
case(S.regex_full_match, lines, r"(?i).*world.|\w*")
case(S.regex_full_match, lines, pattern=r"\S+")
failing(S.regex_full_match, lines, "(?=a)")

# Unicode
for errors in "replace", "ignore":
    case(S.unicode_decode_with_offsets, lines + broken, input_encoding="UTF-8", errors=errors)
    points = i32([[72, 0xD800, 0x1F600, -1], [0xFFFE, 0x110000, 0, 0xE9]])
    case(S.unicode_encode, points, output_encoding="UTF-8", errors=errors)
case(S.unicode_decode, broken, input_encoding="UTF-8", replace_control_characters=True)
failing(S.unicode_decode, broken, input_encoding="UTF-8", errors="strict")
case(S.unicode_split, lines, input_encoding="UTF-8")
case(S.unicode_transcode, lines + broken, input_encoding="UTF-8", output_encoding="UTF-16-BE")
for encoding in "UTF-16-BE", "UTF-16-LE", "UTF-32-LE":
    case(S.unicode_decode, [lines[4].encode(encoding)], input_encoding=encoding)
for encoding in "ISO-8859-1", "latin1", "US-ASCII":
    case(S.unicode_decode, broken[:2], input_encoding=encoding)
case(S.unicode_script, i32([[*map(ord, "a1\u03a3\u65e5\u0e01\u0301\ue000\U0001e900"), -1]]))
case(S.regex_replace, [b"\xf0\x89\x98\x80\xc3\xa9\x80"], pattern="", rewrite="-")

# Formats
case(S.to_number, ["1.5", " -2e3 ", "inf", "-NaN", "+.5", "1e99", "0x10"])
case(S.to_number, ["12", " -7 ", "+3", "007"], out_type=tf.int64)
for text in "1.0", "", "1_0", "3000000000":
    failing(S.to_number, [text], out_type=tf.int32)
failing(S.to_number, ["1,5"])
numbers = i64([[3, -4], [5, 2**40]])
reals = np.float32([0.1, -2.5, 1e10, np.inf, np.nan, 0])
case(S.as_string, reals)
case(S.as_string, reals, precision=2, width=9, fill="0")
case(S.as_string, reals.astype(float), scientific=True)
case(S.as_string, reals, shortest=True)
case(lambda x, y: [S.as_string(x, width=4, fill="0"), S.as_string(y)], i64([-3, 2**40]), reals > 0)
case(lambda x: [io.encode_base64(x), io.decode_base64(io.encode_base64(x, True))], lines + broken)
failing(io.decode_base64, ["a+b/"])
case(io.decode_raw, ["abcd", "\0\1\0\0"], out_type=tf.int16, little_endian=False)
case(io.decode_raw, grid, out_type=tf.uint8, fixed_length=2)
failing(io.decode_raw, grid, out_type=tf.uint8)
samples = struct.pack("<6h", 0, 1, -32768, 32767, 1000, -5)
header = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 2, 8000, 32000, 4, 16)
wav = b"RIFF\x30\0\0\0WAVE" + header + b"data\x0c\0\0\0" + samples
case(tf.audio.decode_wav, wav)
case(tf.audio.decode_wav, wav, desired_channels=3, desired_samples=5)
case(tf.audio.decode_wav, wav, desired_channels=1, desired_samples=2)
failing(tf.audio.decode_wav, wav[:-3])
failing(tf.audio.decode_wav, "RIFF")

case(tf.audio.encode_wav, np.float32([[0.5, -2], [1, 2.5 / 2**15]]), i32(8000))
failing(tf.audio.encode_wav, np.float32([[0.5]]), i32(0))
halves = np.float16([0.1, 6e-8, 65504])
waves = np.complex64([[1 + 2j, 0.1j], [3, 4]])
case(lambda x, z: [S.as_string(x), S.as_string(z, precision=2, width=6)], halves, waves)
case(io.decode_raw, [halves.tobytes()], out_type=tf.float16)
shown = halves, waves, reals, reals > 0, np.zeros((2, 0), "f"), i32(5), numbers, broken[:2]
for most in 3, 1, 0, -1:
    case(lambda *xs, **k: [S.format("<{}>", [x], **k) for x in xs], *shown, summarize=most)
for x in reals, numbers, halves, np.array(grid, object):
    case(io.serialize_tensor, x)
stored = io.serialize_tensor(numbers).numpy()
case(lambda x: tf.ensure_shape(io.parse_tensor(x, tf.int64), [None, 2]) + 1, stored)
case(lambda x: tf.reshape(io.parse_tensor(x, tf.string), [-1]), io.serialize_tensor(grid).numpy())
failing(lambda x: tf.reshape(io.parse_tensor(x, tf.int32), [-1]), stored)
failing(lambda x: tf.ensure_shape(io.parse_tensor(x, tf.int64), [None]), stored)
case(io.decode_compressed, [zlib.compress(b"ab" * 9) * 2], compression_type="ZLIB")
case(io.decode_compressed, [gzip.compress(b"ab", mtime=0) * 2], compression_type="GZIP")
failing(io.decode_compressed, ["plain"], compression_type="ZLIB")


# Images
def picture(mode, kind, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8)
    image = Image.fromarray(pixels if "A" in mode else pixels[..., :3]).convert(mode)
    image.save(content := BytesIO(), kind, **options)
    return content.getvalue()


for mode in "RGB", "L":
    case(lambda x: [io.decode_jpeg(x, count) for count in (0, 1, 3)], picture(mode, "JPEG"))
photo = picture("RGB", "JPEG", progressive=True)
case(io.decode_jpeg, photo, dct_method="INTEGER_ACCURATE", fancy_upscaling=False)
case(lambda x: tf.reshape(io.decode_image(x), [-1]), photo)
clear = picture("P", "PNG", transparency=0)
for drawn in *(picture(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")), clear:
    case(lambda x: [io.decode_png(x, count) for count in (0, 1, 3, 4)], drawn)
for damaged in photo[:300], clear[:-30], b"text":
    failing(io.decode_jpeg, damaged)


# Sets and counts
def words(x):
    return S.split(x).to_sparse()


others = ["wide one", "", "one one", "d, a", "", "b"]
for combine in tf.sets.union, tf.sets.intersection, tf.sets.difference:
    case(lambda x, y, f=combine: f(words(x), words(y)), lines, others)
case(lambda x, y: tf.sets.difference(x, words(y), aminusb=False), grid, ["z a", "b"])
case(lambda x: tf.sets.intersection(x, x[::-1]), grid)
case(lambda x: tf.sets.size(words(x)), others)
failing(lambda x, y: tf.sets.union(words(x), words(y)), lines, others[:2])
for is_relative in False, True:
    case(
        lambda *xs, **k: tf.edit_distance(*(S.bytes_split(x).to_sparse() for x in xs), **k),
        lines,
        others[:5],
        normalize=is_relative,
    )
counted = i64([[1, 1, 7], [0, 2, 2]])
case(tf.sparse.bincount, counted, np.float32(counted) + 1, axis=-1, minlength=3, maxlength=5)
case(tf.sparse.bincount, counted, minlength=9)
case(lambda x: tf.sparse.bincount(tf.sparse.from_dense(x), axis=-1, binary_output=True), counted)
case(lambda x: tf.sparse.bincount(tf.RaggedTensor.from_tensor(x, [3, 1]), axis=-1), counted)
failing(tf.sparse.bincount, -counted)

# Hashes
long = [*lines, "x" * 40, "y" * 64, "z" * 300]
case(S.to_hash_bucket, long, num_buckets=2**61 - 1)
case(S.to_hash_bucket_fast, long, num_buckets=2**61 - 1)
case(S.to_hash_bucket_strong, long, num_buckets=1000003, key=[7, 2**62 + 1])
case(lambda x, y: tf.sparse.cross_hashed([S.split(x).to_sparse(), y]), lines[:2], numbers)
case(lambda x, y: tf.sparse.cross_hashed([x, y], 97, 5), grid, numbers)
case(lambda x, y: tf.sparse.cross([y, S.split(x).to_sparse()], separator="&"), lines[2:4], numbers)
failing(lambda x, y: tf.sparse.cross_hashed([x, y]), grid, numbers[:1])
case(lambda x, y: tf.ragged.cross([y, S.split(x), words(x)]), lines[2:4], numbers)
case(lambda x, y: tf.ragged.cross_hashed([words(x), y, S.split(x)], 97), lines[2:4], numbers)
case(lambda x, y: [tf.fingerprint(z) for z in (x, x[0], x[:, :1], y)], grid, numbers)


# Examples
def feature(values):
    if not values:
        return {}
    kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
    return {kind: {"value": values}}


def example(**features):
    return {"feature": {key: feature(values) for key, values in features.items()}}


def sequence(context, **lists):
    steps = {key: {"feature": [*map(feature, rows)]} for key, rows in lists.items()}
    found = tf.train.SequenceExample(context=context, feature_lists={"feature_list": steps})
    return found.SerializeToString(deterministic=True)


features = [
    example(age=[31], size=[1.5, 2.0], tags=[b"a", b"b\0"], ids=[1, 2, 3, 4]),
    example(age=[-7], tags=[], other=[b"?"]),
    example(age=[2**40], size=[0.0, -1.0], tags=[b""], ids=[5, 6]),
]
examples = [tf.train.Example(features=x).SerializeToString(deterministic=True) for x in features]
fixed = {
    "age": io.FixedLenFeature([], tf.int64),
    "size": io.FixedLenFeature([2, 1], tf.float32, [[7], [8]]),
    "name": io.FixedLenFeature([], tf.string, "none"),
    "tags": io.VarLenFeature(tf.string),
}
steps = {"ids": io.FixedLenSequenceFeature([2], tf.int64, True, -1)}
ragged = {"more": io.RaggedFeature(tf.string, "other")}
case(io.parse_example, examples, features=fixed | steps | ragged)
case(io.parse_example, np.array([], object), features=fixed | steps)
case(io.parse_single_example, examples[0], features=fixed | steps | ragged)
failing(io.parse_example, ["no example"], features=fixed)
for wrong in (tf.float32, []), (tf.int64, [2]):
    failing(io.parse_example, examples, features={"age": io.FixedLenFeature(*wrong[::-1])})
failing(io.parse_example, examples, features={"size": io.FixedLenFeature([2], tf.float32)})
old = {"sparse_keys": ["ids"], "sparse_types": [tf.int64], "dense_keys": ["size"]}
old |= {"dense_defaults": [np.float32([1, 2])], "dense_shapes": [[2]]}
case(lambda x: raw.ParseExample(serialized=x, names=[], **old), examples)
case(lambda x: raw.ParseSingleExample(serialized=x, num_sparse=1, **old), examples[2])
sequences = [
    sequence(features[0], a=[[1, 2], [3, 4]], b=[[b"x"], [b"y", b"z"]], c=[[0.5], [1.5, 2.5]]),
    sequence(features[1], a=[[5, 6]]),
]
lists = {
    "a": io.FixedLenSequenceFeature([2], tf.int64),
    "b": io.VarLenFeature(tf.string),
    "c": io.RaggedFeature(tf.float32),
    "d": io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
}
case(io.parse_sequence_example, sequences, context_features=fixed, sequence_features=lists)
case(
    io.parse_single_sequence_example, sequences[0], context_features=ragged, sequence_features=lists
)
required = {"d": io.FixedLenSequenceFeature([], tf.int64)}
failing(io.parse_sequence_example, sequences, sequence_features=required)
context = {"context_dense_defaults": [i64(0)], "context_dense_shapes": [[]]}
first = context | {"context_dense_keys": ["age"], "context_sparse_keys": []}
first |= {"feature_list_dense_keys": ["a", "d"], "feature_list_dense_missing_assumed_empty": ["d"]}
first |= {"feature_list_dense_types": [tf.int64, tf.string], "feature_list_dense_shapes": [[2], []]}
first |= {"feature_list_sparse_keys": ["b"], "feature_list_sparse_types": [tf.string]}
counts = {"Ncontext_dense": 1, "Nfeature_list_dense": 2, "Nfeature_list_sparse": 1}
case(lambda x: raw.ParseSequenceExample(serialized=x, debug_name=[], **first, **counts), sequences)
case(lambda x: raw.ParseSingleSequenceExample(serialized=x, debug_name="", **first), sequences[0])
in_json = '{"features": {"feature": {"a": {"int64List": {"value": ["3"]}}}}}'
case(
    lambda x: io.parse_example(io.decode_json_example(x), {"a": io.VarLenFeature(tf.int64)}),
    [in_json],
)
failing(io.decode_json_example, ['{"other": 1}'])


# Tables
def fixed_table(keys, values, wanted, default):
    types = {"key_dtype": keys.dtype, "value_dtype": values.dtype}
    table = raw.HashTableV2(shared_name=keys.name[:-2], **types)
    with tf.control_dependencies(
        [raw.InitializeTableV2(table_handle=table, keys=keys, values=values)]
    ):
        found = raw.LookupTableFindV2(table_handle=table, keys=wanted, default_value=default)
        return found, raw.LookupTableSizeV2(table_handle=table)


def anonymous_table(keys, values):
    table = {"table_handle": raw.AnonymousHashTable(key_dtype=keys.dtype, value_dtype=values.dtype)}
    with tf.control_dependencies([raw.LookupTableImportV2(keys=keys, values=values, **table)]):
        return raw.LookupTableFindV2(keys=keys[::-1], default_value=i64(-1), **table)


def changing_table(keys, values, wanted, is_dense):
    lookup, default = tf.lookup.experimental, np.float32([9, 8])
    if is_dense:
        table = lookup.DenseHashTable(tf.string, tf.float32, default, "<0>", "<1>", name="dense")
    else:
        table = lookup.MutableHashTable(tf.string, tf.float32, default, name="open")
    with tf.control_dependencies([table.insert(keys, values)]):
        removal = table.remove(keys[:1])
    with tf.control_dependencies([removal]):
        return table.lookup(wanted), table.size()


case(fixed_table, ["a", "bc", ""], i64([4, 5, 6]), grid, i64(-1))
case(fixed_table, i64([7, -3]), ["seven", "less"], i64([[-3, 0], [7, 7]]), "?")
case(anonymous_table, ["a", "bc"], i64([4, 5]))
failing(fixed_table, ["a", "a"], i64([4, 5]), grid, i64(-1))
for is_dense in False, True:
    case(changing_table, ["a", "bc"], np.float32([[1, 2], [3, 4]]), grid[0], is_dense=is_dense)


# Control flow, as Switch and Merge
def repeat(text, count):
    def step(at, so_far, parts):
        part = tf.cond(at % 2 > 0, lambda: S.upper(text), lambda: tf.constant("-"))
        return at + 1, so_far + part, parts.write(at, so_far)

    start = 0, tf.constant(""), tf.TensorArray(tf.string, count, element_shape=[])
    _, joined, parts = tf.while_loop(lambda at, *_: at < count, step, start)
    return joined, parts.stack()


def guarded(text):
    with tf.control_dependencies([tf.debugging.Assert(S.length(text) < 3, ["too long:", text])]):
        return tf.identity(text)


def each_row(x):
    signature = tf.RaggedTensorSpec([None, None], tf.string)
    return tf.map_fn(S.bytes_split, S.split(x), fn_output_signature=signature)


def each_sparse_row(x):
    def row(texts):
        return tf.sparse.map_values(S.upper, texts), tf.size(texts.values)

    signature = tf.SparseTensorSpec([None], tf.string), tf.int32
    return tf.map_fn(row, words(x), fn_output_signature=signature)


tf.compat.v1.disable_control_flow_v2()
case(repeat, "ab", i32(4))
case(guarded, "ab")
failing(guarded, "abc")
tf.compat.v1.enable_control_flow_v2()
case(repeat, "cd", i32(3))
case(each_row, lines)
case(each_sparse_row, lines)
case(lambda x: tf.map_fn(lambda row: row * 2, tf.gather(numbers, S.length(S.split(x)) % 2)), lines)

save(CASES)
