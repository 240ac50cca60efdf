"""One adapter `b` for each contestant. Constructing it imports the library.

A program may use:

    b.np                                  the names of the Python Array API standard
    b.cond(pred, true_fn, false_fn)       the branches take no arguments
    b.switch_case(index, fns)             likewise
    b.while_loop(cond, body, variables)   cond and body take the tuple of variables unpacked
    b.scan(f, init, xs)                   f(carry, x) -> (carry, y); y may be None
    b.dynamic_slice(x, starts, sizes)     starts are in range; they may be traced or Python ints
    b.dynamic_update_slice(x, update, starts)
    b.grad(f)                             of a scalar function of one array
    b.vmap(f)                             over the first axis of every argument
"""

import os
from contextlib import suppress
from functools import partial
from types import SimpleNamespace


class Adapter:
    bound = None

    def set_bound(self, bound):
        """Called before tracing, with the workload's trip limit or None."""
        self.bound = bound

    def to_device(self, x):
        return x

    def wait(self, results):
        return results


class Anabranch(Adapter):
    def __init__(self):
        os.environ["ANABRANCH_CACHE_DIR"] = ""  # compile times are cold, as the peers' are
        import anabranch as ab

        self.np, self.jit, self.grad, self.vmap = ab, ab.function, ab.grad, ab.vmap
        self.cond, self.switch_case = ab.cond, ab.switch_case
        self.while_loop, self.scan = ab.while_loop, ab.scan
        self.dynamic_slice, self.dynamic_update_slice = ab.dynamic_slice, ab.dynamic_update_slice


class Numba(Adapter):
    """Runs the hand-written twin of each workload, so it needs nothing but `jit`."""

    def __init__(self):
        import numba

        self.jit = numba.njit


class Jax(Adapter):
    """JAX as most people write it."""

    def __init__(self, flags=""):
        os.environ["XLA_FLAGS"] = flags
        import jax
        from jax import lax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.np, self.jit, self.grad, self.vmap = jax.numpy, jax.jit, jax.grad, jax.vmap
        self.cond, self.switch_case, self.scan = lax.cond, lax.switch, lax.scan
        self.dynamic_slice = partial(lax.dynamic_slice, allow_negative_indices=False)
        self.dynamic_update_slice = partial(lax.dynamic_update_slice, allow_negative_indices=False)
        self.to_device, self.lax = jax.device_put, lax

    def set_bound(self, bound):
        self.loop = self.lax.while_loop
        if bound:  # lax.while_loop has no reverse mode
            # Imported before tracing: during a trace, it makes the next call compile again.
            from equinox.internal import while_loop

            self.loop = partial(while_loop, max_steps=bound, **self.reverse_options(bound))

    def while_loop(self, cond, body, variables):
        return self.loop(lambda v: cond(*v), lambda v: body(*v), variables)

    def reverse_options(self, bound):
        return {"kind": "checkpointed"}

    def wait(self, results):
        return results[0].block_until_ready()


class TunedJax(Jax):
    """JAX with the rewrites that an expert would make for a CPU."""

    def __init__(self, flags="", batch=None):
        super().__init__(flags)
        matmul = partial(fusible_matmul, self.np, self.np.matmul)
        self.np = SimpleNamespace(**vars(self.np) | {"matmul": matmul})
        self.np.vecdot = lambda x, y: self.np.sum(x * y, axis=-1)
        self.vmap = lambda f: lambda *xs: self.lax.map(lambda x: f(*x), xs, batch_size=batch)

    def reverse_options(self, bound):
        return {"kind": "bounded", "base": bound}


def fusible_matmul(xp, matmul, x, y):
    """Tiny products as a multiply and a sum, which XLA keeps inside a compiled loop."""
    if max(*x.shape, *y.shape) > 8 or len(x.shape) != 2:
        return matmul(x, y)
    return xp.sum(x * y, axis=1) if len(y.shape) == 1 else xp.sum(x[:, :, None] * y, axis=1)


class TensorFlow(Adapter):
    def __init__(self, xla):
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        import tensorflow as tf
        from tensorflow.compiler.tf2xla.python import xla as xla_ops

        tf.get_logger().setLevel("CRITICAL")
        self.tf, self.xla, self.np = tf, xla and xla_ops, tensorflow_namespace(tf)
        self.jit = partial(tf.function, jit_compile=xla, autograph=False)
        self.cond, self.to_device = tf.cond, tf.constant
        if xla:
            self.np.matmul = partial(fusible_matmul, self.np, self.np.matmul)

    def switch_case(self, index, fns):
        return self.tf.switch_case(self.tf.cast(index, "int32"), fns)

    def while_loop(self, cond, body, variables):
        bound = self.bound if self.xla else None  # XLA sizes the gradient's tape from it
        return self.tf.while_loop(cond, body, variables, maximum_iterations=bound)

    def scan(self, f, init, xs):
        """tf.scan stacks every carry and has no separate output, so this is a while loop."""
        tf, each = self.tf, self.tf.nest.map_structure
        n = tf.nest.flatten(xs)[0].shape[0]
        rows = each(lambda x: tf.TensorArray(x.dtype, n).unstack(x), xs)
        row = each(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), xs)
        y = tf.function(f, autograph=False).get_concrete_function(init, row).structured_outputs[1]
        ys = [] if y is None else [tf.TensorArray(y.dtype, n, element_shape=y.shape)]

        def body(i, carry, ys):
            carry, y = f(carry, each(lambda r: r.read(i), rows))
            return i + 1, carry, [out.write(i, y) for out in ys]

        _, carry, ys = tf.while_loop(lambda i, *_: i < n, body, (0, init, ys), maximum_iterations=n)
        return carry, tf.ensure_shape(ys[0].stack(), (n, *y.shape)) if ys else None

    def indices(self, starts):
        return self.tf.stack([self.tf.cast(start, "int64") for start in starts])

    def dynamic_slice(self, x, starts, sizes):
        return self.tf.slice(x, self.indices(starts), self.tf.constant(sizes, "int64"))

    def dynamic_update_slice(self, x, update, starts):
        begin = self.indices(starts)
        if self.xla:
            return self.tf.ensure_shape(self.xla.dynamic_update_slice(x, update, begin), x.shape)
        end, strides = begin + list(update.shape), self.tf.ones_like(begin)
        return self.tf.raw_ops.TensorStridedSliceUpdate(
            input=x, begin=begin, end=end, strides=strides, value=update
        )

    def grad(self, f):
        return lambda x: self.tf.convert_to_tensor(self.tf.gradients(f(x), x)[0])

    def vmap(self, f):
        tf = self.tf

        def mapped(*xs):
            # vectorized_map of a loop or a switch does not compile with XLA, and raises
            # ValueError on a switch with several results. map_fn is a sequential loop.
            if not self.xla:
                with suppress(ValueError):
                    return tf.vectorized_map(lambda x: f(*x), xs)
            rows = [tf.TensorSpec(x.shape[1:], x.dtype) for x in xs]
            y = tf.function(f, autograph=False).get_concrete_function(*rows).structured_outputs
            dtypes = tf.nest.map_structure(lambda y: y.dtype, y)
            return tf.map_fn(lambda x: f(*x), xs, fn_output_signature=dtypes)

        return mapped


def tensorflow_namespace(tf):
    """Part of the Array API standard; add names as workloads need them."""

    def matmul(x, y):
        if x.shape.rank == 1:
            return tf.linalg.matvec(y, x, transpose_a=True)
        return tf.linalg.matvec(x, y) if y.shape.rank == 1 else x @ y

    same = "abs argmax concat exp floor maximum minimum reshape sqrt stack tanh where"
    same += " ones_like zeros zeros_like float32 float64 int64"
    return SimpleNamespace(
        **{name: getattr(tf, name) for name in same.split()},
        arange=tf.range,
        asarray=tf.constant,
        astype=tf.cast,
        bitwise_left_shift=tf.bitwise.left_shift,
        bitwise_right_shift=tf.bitwise.right_shift,
        clip=tf.clip_by_value,
        flip=lambda x, axis: tf.reverse(x, [axis]),
        log=tf.math.log,
        matmul=matmul,
        matrix_transpose=tf.linalg.matrix_transpose,
        max=tf.reduce_max,
        sum=tf.reduce_sum,
        vecdot=lambda x, y: tf.reduce_sum(x * y, axis=-1),
    )


FAST_FLAGS = (
    "--xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_RUNTIME --xla_cpu_enable_fast_math=true"
    " --xla_cpu_copy_insertion_use_region_analysis=true"
)

CONTESTANTS = {
    "numba": Numba,
    "jax": Jax,
    "jax-tuned": TunedJax,
    "jax-flags": partial(TunedJax, FAST_FLAGS, batch=32),
    "tf": partial(TensorFlow, xla=False),
    "tf-xla": partial(TensorFlow, xla=True),
    "anabranch": Anabranch,
}
