"""Trains `roman.pb`, a small recurrent model that writes numbers as Roman numerals.

This script needs TensorFlow; running the model does not (see `run_model.py`). The model is built
in TensorFlow 1's style, so its decoder is a loop of Enter, Switch and Merge nodes, which stops
once every numeral in the batch has ended.

    python examples/make_model.py
"""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

ALPHABET = "\0IVXLCDM"  # the first letter starts and ends a numeral
LONGEST = 16  # MMMDCCCLXXXVIII and its end
WIDTH = 64
STEPS = 2000


def roman(number):
    numeral = ""
    for digit, (one, five, ten) in zip(f"{number:04}", ["M??", "CDM", "XLC", "IVX"], strict=True):
        forms = ["", "a", "aa", "aaa", "ab", "b", "ba", "baa", "baaa", "ac"]
        numeral += forms[int(digit)].translate(str.maketrans("abc", one + five + ten))
    return numeral


def dense(name, x, width):
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        kernel = tf.get_variable("kernel", [x.shape[-1], width])
        return tf.matmul(x, kernel) + tf.get_variable(
            "bias", [width], initializer=tf.zeros_initializer
        )


def encode(numbers):
    digits = numbers[:, None] // [1000, 100, 10, 1] % 10
    return tf.reshape(tf.one_hot(digits, 10), [-1, 40])


def step(digits, letter, state):
    """One step of a GRU. Returns the scores of the next letter, and the new state."""
    inputs = tf.concat([digits, tf.one_hot(letter, len(ALPHABET))], 1)
    gates = tf.sigmoid(dense("gates", tf.concat([inputs, state], 1), 2 * WIDTH))
    reset, keep = tf.split(gates, 2, axis=1)
    candidate = tf.tanh(dense("candidate", tf.concat([inputs, reset * state], 1), WIDTH))
    state = keep * state + (1 - keep) * candidate
    return dense("scores", state, len(ALPHABET)), state


def start(numbers):
    return tf.zeros_like(numbers), tf.zeros([tf.size(numbers), WIDTH])


def training_loss(numbers, targets):
    digits, (letter, state), loss = encode(numbers), start(numbers), 0.0
    for target in tf.unstack(targets, axis=1):
        scores, state = step(digits, letter, state)
        loss += tf.losses.sparse_softmax_cross_entropy(target, scores)
        letter = target
    return loss


def decode(numbers):
    """The numerals as rows of ASCII codes, padded with zeros."""
    digits = encode(numbers)

    def unfinished(count, letter, state, written):
        return (count < 1) | ((count < LONGEST) & tf.reduce_any(letter > 0))

    def write_letter(count, letter, state, written):
        scores, state = step(digits, letter, state)
        letter = tf.argmax(scores, axis=1, output_type=tf.int32)
        return count + 1, letter, state, written.write(count, letter)

    empty = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
    *_, written = tf.while_loop(unfinished, write_letter, [0, *start(numbers), empty], name="spell")
    codes = [ord(letter) for letter in ALPHABET]
    return tf.gather(codes, tf.transpose(written.stack()), name="letters")


def main():
    tf.disable_v2_behavior()
    tf.set_random_seed(0)
    numbers = tf.placeholder(tf.int32, [None], name="numbers")
    targets = tf.placeholder(tf.int32, [None, LONGEST])
    rate = tf.placeholder(tf.float32, [])
    train = tf.train.AdamOptimizer(rate).minimize(training_loss(numbers, targets))
    letters = decode(numbers)

    random = np.random.default_rng(0)
    unseen, seen = np.split(random.permutation(np.arange(1, 4000)), [400])
    padded = [roman(number).ljust(LONGEST, "\0") for number in range(4000)]
    spellings = np.array([[ALPHABET.index(letter) for letter in each] for each in padded])
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for done in range(STEPS):
            batch = random.choice(seen, 64)
            feeds = {numbers: batch, targets: spellings[batch], rate: 0.02 * (1 - done / STEPS)}
            session.run(train, feeds)
        for name, group in ("seen", seen), ("unseen", unseen):
            rows = session.run(letters, {numbers: group})
            written = [bytes(row.tolist()).partition(b"\0")[0].decode() for row in rows]
            right = sum(each == roman(n) for each, n in zip(written, group, strict=True))
            print(f"{right} of {len(group)} {name} numbers are right")
        frozen = tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, [letters.op.name]
        )
    Path(__file__).with_name("roman.pb").write_bytes(frozen.SerializeToString())


if __name__ == "__main__":
    main()
