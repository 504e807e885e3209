"""Rules written in Python, for the tests."""

import heter_ps
from heter_ps import where


class Scaled(heter_ps.Rule):
    hyperparameters = {"lr": 0.01, "beta": 0.9}
    ranges = {"lr": "[0, inf)", "beta": "[0, 1)"}
    per_element = {"m": 0.0}
    per_row = {"v": 0.0}

    def update(self, row):
        row.v = row.beta * row.v + (1 - row.beta) * (row.g * row.g).mean()
        row.m = row.beta * row.m + row.g / (row.v.sqrt() + 1e-8)
        row.w = row.w - row.lr * row.m


class Adam(heter_ps.Rule):
    hyperparameters = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
    per_element = {"m": 0.0, "v": 0.0}
    per_row = {"beta1_power": 1.0, "beta2_power": 1.0}

    def update(self, row):
        first, second = row.beta1_power * row.beta1, row.beta2_power * row.beta2
        row.beta1_power = where(first < 1e-20, 0, first)
        row.beta2_power = where(second < 1e-20, 0, second)
        correction = (1 - row.beta2_power).sqrt()
        rate = row.lr * correction / (1 - row.beta1_power)
        g = row.g + row.weight_decay * row.w
        row.m = row.beta1 * row.m + (1 - row.beta1) * g
        row.v = row.beta2 * row.v + (1 - row.beta2) * g**2
        row.w -= rate * row.m / (row.v.sqrt() + row.eps * correction)


class Ftrl(heter_ps.Rule):
    hyperparameters = {"lr": 0.05, "l1": 0.0, "l2": 0.0, "beta": 0.0, "initial_accumulator": 0.1}
    ranges = {"lr": "(0, inf)"}
    per_element = {"accumulator": "initial_accumulator", "linear": 0.0}

    def update(self, row):
        old_root, per_lr = row.accumulator.sqrt(), 1 / row.lr
        row.accumulator += row.g * row.g
        root = row.accumulator.sqrt()
        row.linear = row.linear + row.g - (root - old_root) * per_lr * row.w
        curvature = (root + row.beta) * per_lr + row.l2 * 2
        solution = (row.linear.clamp(-row.l1, row.l1) - row.linear) / curvature
        row.w = where(curvature > 0, solution, row.w)
