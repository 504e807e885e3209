"""TensorFlow Recommenders Addons: Adagrad on two of its raw cuckoo tables, on raw ids.

One compiled graph a step dedups once and reads the weights once, which its optimizer wrapper
does not.
"""

from __future__ import annotations

import itertools

import numpy as np
import tensorflow as tf

from peers import workload
from peers.contenders import serve, threads

NAMES = (f"table{number}" for number in itertools.count())


class Tfra:
    def __init__(self, rows: int, dim: int, _tables: int) -> None:
        # The import runs TensorFlow, after which the threads cannot be set.
        from tensorflow_recommenders_addons.dynamic_embedding import CuckooHashTable

        self.dim = dim
        self.weights, self.sums = (
            CuckooHashTable(tf.int64, tf.float32, [first] * dim, next(NAMES), False, rows)
            for first in (0.01, 0.0)
        )
        self.grads = tf.constant(workload.gradients(workload.BATCH, dim))
        signature = [tf.TensorSpec([None], tf.int64)]
        self.lookup, self.step, self.insert = (
            tf.function(graph, signature, autograph=False).get_concrete_function()
            for graph in (self.weights.lookup, self.train, self.create)
        )
        for keys in workload.all_keys(rows):
            self.step(tf.constant(keys))

    def prepare(self, rows: np.ndarray, _offsets: np.ndarray) -> tf.Tensor:
        return tf.constant(workload.raw_keys(rows))

    def create(self, keys: tf.Tensor) -> tf.Tensor:
        first = tf.random.uniform([tf.size(keys), self.dim], -0.01, 0.01)
        vectors = self.weights.lookup(keys, dynamic_default_values=first)
        self.weights.insert(keys, vectors)
        return vectors

    def train(self, keys: tf.Tensor) -> tf.Tensor:
        distinct, positions = tf.unique(keys)
        weights = self.weights.lookup(distinct)
        grads = self.grads[: tf.size(keys)]
        grads = tf.math.unsorted_segment_sum(grads, positions, tf.size(distinct))
        sums = self.sums.lookup(distinct) + grads * grads
        self.sums.insert(distinct, sums)
        change = workload.LEARNING_RATE * grads * tf.math.rsqrt(sums + 1e-20)
        self.weights.insert(distinct, weights - change)
        return tf.gather(weights, positions)


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(threads())
    tf.config.threading.set_inter_op_parallelism_threads(threads())
    serve(Tfra)
