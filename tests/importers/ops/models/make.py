"""Builds small models in TensorFlow, and records what it answers for inputs of several sizes.

python tests/importers/ops/models/make.py [NAME...]
"""

import json
import os
import shutil
import sys
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
MODELS = {}
SIZES = (3, 1, 6, 4, 5)
random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape).astype(np.float32)


def integers(limit, *shape):
    return random.integers(limit, size=shape).astype(np.int32)


def weight(*shape):
    return tf.constant(floats(*shape) / np.float32(np.sqrt(np.prod(shape[:-1]))))


def model(**inputs):
    """Declares a model. Each input is its shape, and a function from a size to a value."""

    def declare(build):
        MODELS[build.__name__] = (build, inputs)

    return declare


def gru(depth, units):
    gates, candidate = weight(depth + units, 2 * units), weight(depth + units, units)

    def step(state, x):
        reset, keep = tf.split(tf.sigmoid(tf.concat([x, state], 1) @ gates), 2, axis=1)
        return keep * state + (1 - keep) * tf.tanh(tf.concat([x, reset * state], 1) @ candidate)

    return step


def batch_norm(x):
    scale, offset, mean, spread = (weight(x.shape[-1]) for _ in range(4))
    return v1.nn.fused_batch_norm(x, scale, offset, mean, 1 + spread**2, is_training=False)[0]


@model(
    source=([None, None], lambda n: integers(9, 2, n + 1)),
    lengths=([None], lambda n: 1 + integers(n + 1, 2)),
)
def attention_decoder_v1(source, lengths):
    """A GRU encoder, and a greedy decoder with additive attention that stops at token 0."""
    table, query, score, out = weight(9, 6) * 3, weight(8, 5), weight(5), weight(16, 9) * 3
    encode, decode, batch = gru(6, 8), gru(14, 8), tf.shape(source)[0]
    start = tf.zeros([batch, 8])
    memory = tf.transpose(tf.scan(encode, tf.gather(table, tf.transpose(source)), start), [1, 0, 2])
    keys = tf.tensordot(memory, weight(8, 5), 1)
    mask = tf.sequence_mask(lengths, tf.shape(source)[1])

    def step(i, token, state, done, tokens, alignments):
        energy = tf.reduce_sum(score * tf.tanh(keys + (state @ query)[:, None]), 2)
        attention = tf.nn.softmax(v1.where(mask, energy, -np.inf * tf.ones_like(energy)))
        context = tf.squeeze(attention[:, None] @ memory, [1])
        state = decode(state, tf.concat([tf.nn.embedding_lookup(table, token), context], 1))
        token = tf.argmax(tf.concat([state, context], 1) @ out, 1, output_type=tf.int32)
        token = v1.where(done, tf.zeros_like(token), token)
        written = tokens.write(i, token), alignments.write(i, attention)
        return i + 1, token, state, done | tf.equal(token, 0), *written

    arrays = [tf.TensorArray(dtype, 0, dynamic_size=True) for dtype in (tf.int32, tf.float32)]
    *_, tokens, alignments = tf.while_loop(
        lambda i, token, state, done, *_: ~tf.reduce_all(done),
        step,
        (0, tf.ones([batch], tf.int32), start, tf.zeros([batch], tf.bool), *arrays),
        maximum_iterations=2 * tf.reduce_max(lengths),
    )
    return {"tokens": tokens.stack(), "alignments": alignments.stack()}


@model(
    scores=([None, None, 4], lambda n: floats(3, n + 1, 4)),
    lengths=([None], lambda n: 1 + integers(n + 1, 3)),
)
def crf_v1(scores, lengths):
    """Viterbi decoding, and the marginals as the gradient of the forward algorithm."""
    moves, steps = weight(4, 4), tf.transpose(scores, [1, 0, 2])
    later = (steps[1:], tf.range(1, tf.shape(steps)[0])[:, None] < lengths)

    def forward(alpha, item):
        total = item[0] + tf.reduce_logsumexp(alpha[:, :, None] + moves, 1)
        return v1.where(item[1], total, alpha)

    def best(state, item):
        options = state[0][:, :, None] + moves
        total = v1.where(item[1], item[0] + tf.reduce_max(options, 1), state[0])
        return total, tf.argmax(options, 1, output_type=tf.int32)

    log_norm = tf.reduce_logsumexp(tf.foldl(forward, later, steps[0]), 1)
    totals, pointers = tf.scan(best, later, (steps[0], tf.zeros_like(steps[0], tf.int32)))
    pointers = tf.reverse_sequence(pointers, lengths - 1, seq_axis=0, batch_axis=1)
    last = tf.argmax(totals[-1], 1, output_type=tf.int32)
    rows = tf.range(tf.shape(last)[0])
    path = tf.scan(lambda tag, back: tf.gather_nd(back, tf.stack([rows, tag], 1)), pointers, last)
    tags = tf.reverse_sequence(tf.transpose(tf.concat([[last], path], 0)), lengths, seq_axis=1)
    return {"tags": tags, "log_norm": log_norm, "marginals": tf.gradients(log_norm, scores)[0]}


@model(
    x=([None, None, 3], lambda n: floats(n, 2, 3)),
    lengths=([None], lambda n: 1 + integers(n, 2)),
)
def peephole_lstm_v1(x, lengths):
    """A fused peephole layer, under an unfused one with a projection and sequence lengths."""
    zeros, steps = tf.zeros([tf.shape(x)[1], 4]), tf.shape(x)[0]
    fused = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.cast(steps, tf.int64),
        x=x,
        cs_prev=zeros,
        h_prev=zeros,
        w=weight(7, 16),
        b=weight(16),
        use_peephole=True,
        **{name: weight(4) for name in ("wci", "wcf", "wco")},
    ).h
    kernel, projection, peepholes = weight(6, 16), weight(4, 2), [weight(4) for _ in range(3)]

    def advance(t, c, h):
        i, j, f, o = tf.split(tf.concat([fused[t], h], 1) @ kernel, 4, axis=1)
        new = tf.sigmoid(f + 1 + peepholes[0] * c) * c
        new = tf.clip_by_value(new + tf.sigmoid(i + peepholes[1] * c) * tf.tanh(j), -0.2, 0.2)
        out = (tf.sigmoid(o + peepholes[2] * new) * tf.tanh(new)) @ projection
        return v1.where(t < lengths, new, c), v1.where(t < lengths, out, h)

    def step(t, c, h, outputs):
        c, h = tf.cond(t < tf.reduce_max(lengths), lambda: advance(t, c, h), lambda: (c, h))
        return t + 1, c, h, outputs.write(t, h)

    start = [0, zeros, zeros[:, :2], tf.TensorArray(tf.float32, steps)]
    _, cell, _, outputs = tf.while_loop(lambda t, *_: t < steps, step, start)
    return {"outputs": outputs.stack(), "cell": cell}


@model(image=([None, 8, None, 1], lambda n: floats(2, 8, 3 * n + 4, 1)))
def text_recognizer_v2(image):
    """Convolutions, a bidirectional GRU over the columns, and greedy CTC decoding."""
    x = tf.nn.relu(batch_norm(tf.nn.conv2d(image, weight(3, 3, 1, 4), 1, "SAME")))
    x = tf.nn.max_pool2d(x, 2, 2, "SAME")
    x = tf.nn.leaky_relu(tf.nn.conv2d(x, weight(3, 2, 4, 4), 1, "VALID"))
    batch, width = tf.shape(x)[0], tf.shape(x)[2]
    columns = tf.reshape(tf.transpose(x, [2, 0, 1, 3]), [width, batch, 8])
    both = [tf.scan(gru(8, 5), columns, tf.zeros([batch, 5]), reverse=r) for r in (False, True)]
    logits = tf.einsum("tbc,ck->tbk", tf.concat(both, 2), weight(10, 6))
    (text,), cost = tf.nn.ctc_greedy_decoder(tf.nn.log_softmax(logits), tf.fill([batch], width))
    return {"text": tf.sparse.to_dense(text, -1), "cost": cost}


@model(image=([None, None, None, 3], lambda n: floats(2, 8 + n, 14 - n, 3)))
def detector_v1(image):
    """Anchors over a depthwise network, suppression for each image, and a head over the crops."""
    x = tf.nn.relu6(batch_norm(tf.nn.conv2d(image, weight(3, 3, 3, 4), 2, "SAME")))
    x = tf.nn.separable_conv2d(x, weight(3, 3, 4, 2) * 2, weight(1, 1, 8, 5), [1] * 4, "SAME")
    centres = [tf.linspace(0.2, 0.8, tf.shape(x)[axis]) for axis in (1, 2)]
    anchors = tf.reshape(tf.stack(tf.meshgrid(*centres, indexing="ij"), -1), [-1, 2])
    head = weight(3)

    def detect(pair):
        shift, size, logit = tf.split(tf.reshape(pair[0], [-1, 5]), [2, 2, 1], axis=1)
        centre, half = anchors + 0.1 * shift, 0.2 * tf.exp(0.2 * size)
        boxes = tf.clip_by_value(tf.concat([centre - half, centre + half], 1), 0.01, 0.99)
        kept = tf.image.non_max_suppression(boxes, tf.sigmoid(logit[:, 0]), 6, 0.3, 0.5)
        boxes, count = tf.gather(boxes, kept), tf.size(kept)

        def classify():
            crops = tf.image.crop_and_resize(pair[1][None], boxes, tf.zeros_like(kept), [3, 3])
            return tf.reduce_mean(crops * head, [1, 2, 3])

        labels = tf.cond(count > 0, classify, lambda: tf.zeros([0]))
        return tf.pad(tf.concat([boxes, labels[:, None]], 1), [[0, 6 - count], [0, 0]]), count

    found, counts = tf.map_fn(detect, (x, image), fn_output_signature=(tf.float32, tf.int32))
    return {"found": found, "counts": counts}


@model(tokens=([None, None], lambda n: integers(7, 2, n + 1)))
def transformer_saved_model():
    layers = keras.layers
    tokens = keras.Input([None], dtype="int32")
    x = layers.Embedding(7, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(12, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x)))


@model(video=([None, None, 5, 5, 2], lambda n: floats(1, n, 5, 5, 2)))
def convolutional_lstm_saved_model():
    layers = keras.layers
    video = keras.Input([None, 5, 5, 2])
    x = layers.ConvLSTM2D(3, 3, padding="same", return_sequences=True)(video)
    x = layers.Conv3D(2, 2, padding="same", activation="swish")(layers.BatchNormalization()(x))
    return keras.Model(video, layers.Dense(2)(layers.GlobalMaxPooling3D()(x)))


@model(prompt=([None], lambda n: integers(9, n)), seed=([2], lambda n: integers(99, 2)))
def sampling_decoder_v2(prompt, seed):
    """Self-attention over a cache that grows, and sampling from the three likeliest tokens."""
    table, project, out = weight(9, 8) * 3, weight(8, 24), weight(8, 9) * 2

    def embed(tokens, start):
        angle = tf.cast(start + tf.range(tf.size(tokens)), tf.float32)[:, None] * [
            1,
            0.3,
            0.1,
            0.03,
        ]
        x = tf.gather(table, tokens) + tf.concat([tf.sin(angle), tf.cos(angle)], 1)
        return tf.reshape(x @ project, [-1, 3, 2, 4])

    def step(tokens, cache):
        query, keys, values = cache[-1, 0], cache[:, 1], cache[:, 2]
        attention = tf.nn.softmax(tf.einsum("hd,thd->ht", query, keys) / 2)
        logits = tf.reshape(tf.einsum("ht,thd->hd", attention, values), [1, 8]) @ out
        best, names = tf.math.top_k(logits, 3)
        choice = tf.random.stateless_categorical(best, 1, seed + tf.size(tokens))
        token = tf.gather(names, choice, batch_dims=1)[0]
        return tf.concat([tokens, token], 0), tf.concat([cache, embed(token, tf.size(tokens))], 0)

    tokens, _ = tf.while_loop(
        lambda tokens, _: (tokens[-1] != 0) & (tf.size(tokens) < 12),
        step,
        [prompt, embed(prompt, 0)],
        [tf.TensorShape([None]), tf.TensorShape([None, 3, 2, 4])],
    )
    return {"tokens": tokens}


@model(image=([1, None, None, 2], lambda n: floats(1, 5 + n, 12 - n, 2)))
def segmenter_v1(image):
    """A U-net with reflected borders, a dilated middle, and three ways of scaling up."""
    size = tf.shape(image)[1:3]
    padded = tf.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    fine = tf.nn.elu(tf.nn.conv2d(padded, weight(3, 3, 2, 3), 1, "VALID"))
    mean, variance = tf.nn.moments(fine, [1, 2], keepdims=True)
    coarse = tf.nn.avg_pool2d((fine - mean) * tf.math.rsqrt(variance + 1e-3), 3, 2, "SAME")
    coarse = tf.nn.atrous_conv2d(coarse, weight(3, 3, 3, 4), 2, "SAME")
    grown = [
        tf.nn.conv2d_transpose(coarse, weight(4, 4, 3, 4), tf.shape(fine), 2),
        tf.image.resize(coarse, size),
        v1.image.resize_nearest_neighbor(tf.nn.depth_to_space(coarse, 2), size, align_corners=True),
    ]
    logits = tf.nn.conv2d(tf.concat([fine, *grown], 3), weight(1, 1, 11, 2), 1, "SAME")
    return {"mask": tf.nn.softmax(logits)[..., 0]}


@model(seen=([None, 2], lambda n: np.where(floats(2 * n, 1) > 1, np.nan, floats(2 * n, 2))))
def kalman_filter_v2(seen):
    """Skips the correction where a measurement is missing."""
    move, look = weight(3, 3), weight(2, 3)

    def correct(mean, spread, fit, y):
        root = tf.linalg.cholesky(look @ tf.matmul(spread, look, transpose_b=True) + tf.eye(2))
        gain = tf.transpose(tf.linalg.cholesky_solve(root, look @ spread))
        error = y - tf.linalg.matvec(look, mean)
        white = tf.linalg.triangular_solve(root, error[:, None])
        fit -= tf.nn.l2_loss(white) + tf.reduce_sum(tf.math.log(tf.linalg.diag_part(root)))
        return mean + tf.linalg.matvec(gain, error), spread - gain @ look @ spread, fit

    def step(state, y):
        spread = move @ state[1] @ tf.transpose(move) + tf.linalg.diag([0.1, 0.2, 0.3])
        ahead = (tf.linalg.matvec(move, state[0]), spread, state[2])
        return tf.cond(tf.reduce_any(tf.math.is_nan(y)), lambda: ahead, lambda: correct(*ahead, y))

    means, _, fits = tf.scan(step, seen, (tf.zeros(3), tf.eye(3), tf.zeros([])))
    return {"means": means, "log_likelihood": fits[-1]}


@model(
    nodes=([None, 4], lambda n: floats(n + 2, 4)),
    edges=([None, 2], lambda n: integers(n + 2, 3 * n, 2)),
)
def graph_network_v2(nodes, edges):
    """Attention over edges until the states settle, and then ragged lists of neighbours."""
    (sender, receiver), count = tf.unstack(edges, axis=1), tf.shape(nodes)[0]
    mix, score = weight(4, 4) / 2, weight(4, 1)

    def step(state, _):
        sent = tf.gather(state, sender)
        logit = sent @ score
        share = tf.exp(
            logit - tf.gather(tf.math.unsorted_segment_max(logit, receiver, count), receiver)
        )
        share /= tf.gather(tf.math.unsorted_segment_sum(share, receiver, count), receiver)
        new = tf.tanh(nodes + tf.math.unsorted_segment_sum(share * sent, receiver, count) @ mix)
        return new, tf.norm(new - state)

    state, _ = tf.while_loop(lambda _, change: change > 0.01, step, [nodes, 1.0])
    order = tf.argsort(receiver, stable=True)
    lists = tf.RaggedTensor.from_value_rowids(
        tf.gather(sender, order), tf.gather(receiver, order), count
    )
    pooled = tf.reduce_sum(tf.gather(state, lists), axis=1)
    return {
        "pooled": pooled,
        "neighbours": lists[:, :2].to_tensor(-1),
        "senders": tf.unique(sender).y,
    }


@model(x=([None, 4], lambda n: floats(n, 4)))
def mixture_of_experts_v1(x):
    """Each row goes to one expert, and an expert with no rows does not run."""
    gate, choice = tf.math.top_k(tf.nn.softmax(x @ weight(4, 3)))
    parts = tf.dynamic_partition(x, choice[:, 0], 3)
    places = tf.dynamic_partition(tf.range(tf.shape(x)[0]), choice[:, 0], 3)

    def expert(rows):
        first, second = weight(4, 6), weight(6, 4)
        return tf.cond(tf.size(rows) > 0, lambda: tf.nn.selu(rows @ first) @ second, lambda: rows)

    y = gate * tf.dynamic_stitch(places, [expert(rows) for rows in parts])
    return {"y": y, "load": tf.math.bincount(choice, minlength=3)}


@model(
    image=([None, 6, 6, 1], lambda n: floats(n + 1, 6, 6, 1)),
    labels=([None], lambda n: integers(3, n + 1)),
)
def adversarial_training_v1(image, labels):
    """TensorFlow's own gradients of a convolutional network, inside a loop and after it."""
    filters, scale, dense = weight(3, 3, 1, 4), weight(4), weight(16, 3)

    def loss(image):
        x = tf.nn.conv2d(image, filters, 1, "SAME")
        x = tf.nn.softplus(v1.nn.fused_batch_norm(x, scale, scale)[0])
        x = tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), 2, 1, "VALID")
        logits = tf.nn.dropout(tf.reshape(x, [-1, 16]), 0.25, seed=7) @ dense + scale[:3]
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    def worsen(i, image):
        return i + 1, image + tf.gradients(loss(image), image)[0]

    _, worse = tf.while_loop(lambda i, _: i < 2, worsen, [0, image], parallel_iterations=1)
    value = loss(tf.stop_gradient(worse))
    gradients = tf.gradients(value, [filters, scale, dense])
    return {"loss": value, **dict(zip(("filters", "scale", "dense"), gradients, strict=True))}


def save_graph(build, specs, folder):
    """Writes the graph, and returns a function that runs it and the suffix of its names."""
    (v1.disable_control_flow_v2 if folder.name.endswith("v1") else v1.enable_control_flow_v2)()
    with tf.Graph().as_default() as graph:
        outputs = build(**{s.name: v1.placeholder(s.dtype, s.shape, s.name) for s in specs})
        fetches = {f"{name}:0": tf.identity(value, name) for name, value in outputs.items()}
    v1.enable_control_flow_v2()
    assert all(name == value.name for name, value in fetches.items()), fetches
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))
    session = v1.Session(graph=graph)
    return lambda feeds: session.run(fetches, feeds)


def save_keras(build, specs, folder):
    keras.utils.set_random_seed(0)
    build().export(str(folder / "model"), input_signature=specs, verbose=False)
    serve = tf.saved_model.load(str(folder / "model")).signatures["serving_default"]
    return lambda feeds: {name: value.numpy() for name, value in serve(**feeds).items()}


def record(name):
    global random
    random = np.random.default_rng(0)
    build, inputs = MODELS[name]
    folder = Path(__file__).parent / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    is_saved = name.endswith("saved_model")
    specs = [tf.TensorSpec(shape, make(1).dtype, key) for key, (shape, make) in inputs.items()]
    run = (save_keras if is_saved else save_graph)(build, specs, folder)
    arrays, runs = {}, []

    def stored(values):
        keys = {name: f"a{len(arrays) + i}" for i, name in enumerate(values)}
        arrays.update({keys[name]: value for name, value in values.items()})
        return keys

    for size in SIZES:
        feeds = {key if is_saved else f"{key}:0": make(size) for key, (_, make) in inputs.items()}
        runs.append({"feeds": stored(feeds), "fetches": stored(run(feeds))})
        if is_saved:
            runs[-1]["signature"] = "serving_default"
    case = {"graph": "model" if is_saved else "graph.pb", "rtol": 1e-4, "atol": 1e-5, "runs": runs}
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")
    np.savez_compressed(folder / "arrays.npz", **arrays)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        record(name)
